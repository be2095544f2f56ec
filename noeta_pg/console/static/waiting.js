// The first page.

import { attention } from "./attention.js";
import { h } from "./dom.js";
import { empty } from "./format.js";

export function waitingPage() {
  const cards = attention();
  let total = 0;

  async function refresh() {
    total = await cards.refresh();
  }

  function view() {
    return h(
      "div.narrow",
      h(
        "div.heading",
        h("h1", "Waiting for you"),
        h("p.muted", { role: "status" }, total > 0 && `${total.toLocaleString()} open`),
      ),
      cards.view(),
      !total && empty("Nothing is waiting for you", "Approvals, questions and stopped tasks appear here as they come."),
    );
  }

  return { refresh, view, title: () => `${total ? `(${total}) ` : ""}Waiting for you` };
}
