// The address holds what a link should share: the page, its filters and its tab. Each visit keeps its scroll position.

import { render } from "./dom.js";
import { remembered } from "./memory.js";

/** The height that the page keeps, whatever it shows, so that a browser does not scroll for want of content. */
export const floor = { height: 0 };

export function href(path, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return `#/${path}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

export function here() {
  const [, path, query] = location.hash.match(/^#\/([^?]*)\??(.*)/s) ?? [null, "", ""];
  return { path, parameters: new URLSearchParams(query) };
}

/** Changes a page's parameters and the address alike, with no new step for Back. Null or "" removes one. */
export function amend(parameters, changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value == null || value === "") parameters.delete(name);
    else parameters.set(name, value);
  }
  history.replaceState(history.state, "", `#/${here().path}${parameters.size ? `?${parameters}` : ""}`);
  floor.height = scrollY + innerHeight;
  render();
}

/** Names this step of the browser's history. Back and reload return to the same name, and a link makes a new one. */
export function visit() {
  if (!history.state?.visit) history.replaceState({ visit: crypto.getRandomValues(new Uint32Array(2)).join() }, "");
  return history.state.visit;
}

let position = null;

history.scrollRestoration = "manual";
addEventListener("scroll", () => position?.set(scrollY));

export function leave() {
  position = null;
}

/** Scrolls to where this visit was left. Call the result when the page has its content. */
export function arrive() {
  const own = remembered(["visit", visit()], 0);
  const top = own.get();
  position = null;
  floor.height = top + innerHeight;
  render(() => {
    scrollTo(0, top);
    position = own;
  });
  return () => {
    const reached = scrollY;
    floor.height = 0;
    render(() => scrollTo(0, reached));
  };
}
