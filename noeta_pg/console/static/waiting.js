// The first page.

import { attention } from "./attention.js";
import { empty, h } from "./dom.js";

export function waitingPage() {
  const cards = attention();
  const summary = h("p.muted", { role: "status" }, "Loading…");
  const nothing = empty(
    "Nothing is waiting for you",
    "Approvals, questions and stopped tasks appear here as they come.",
  );
  nothing.hidden = true;

  async function refresh() {
    const total = await cards.refresh();
    const line = total ? `${total.toLocaleString()} open` : "";
    if (summary.textContent !== line) summary.textContent = line;
    nothing.hidden = total > 0;
    document.title = `${total ? `(${total}) ` : ""}Waiting for you · noeta`;
  }

  return { node: h("div.narrow", h("div.heading", h("h1", "Waiting for you"), summary), cards.node, nothing), refresh };
}
