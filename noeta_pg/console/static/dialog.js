// Questions that must be answered before anything else is done.

import { h, render } from "./dom.js";

let asked = [];

/**
 * Resolves to whether the person agreed. `body` is a text, a description, or a function that returns one, as fields
 * need. Their `required` and `pattern` are checked. The keyboard starts at the first field, or else at `no`.
 */
export function ask({ title, body, yes, no = "Go back", danger = false }) {
  return new Promise((resolve) => {
    asked.push({ title, body, yes, no, danger, resolve, key: performance.now() });
    render();
  });
}

/** The warning before anything that cannot be undone. */
export function confirm(title, body, yes, no) {
  return ask({ title, body, yes, no, danger: true });
}

export function dismissAll() {
  for (const { resolve } of asked) resolve(false);
  asked = [];
}

export function dialogs() {
  return asked.map((question) => {
    const { title, body, yes, no, danger, resolve, key } = question;
    const content = typeof body === "function" ? body() : body;

    function close(event, agreed) {
      event.preventDefault();
      event.target.closest("dialog").close(); // This gives the keyboard back to where it was.
      asked = asked.filter((each) => each !== question);
      resolve(agreed);
    }

    function after(dialog) {
      if (!dialog.isConnected || dialog.open) return;
      dialog.showModal();
      dialog.querySelector("input, textarea, select, .actions > button").focus({ preventScroll: true });
    }

    return h(
      "dialog",
      { key, "aria-label": title, after, oncancel: (event) => event.target.open && close(event, false) },
      h(
        "form",
        { onsubmit: (event) => close(event, true) },
        h("h2", title),
        typeof content === "string" ? h("p", content) : content,
        h(
          "div.actions",
          h("button", { type: "button", onclick: (event) => close(event, false) }, no),
          h(danger ? "button.danger" : "button.primary", yes),
        ),
      ),
    );
  });
}
