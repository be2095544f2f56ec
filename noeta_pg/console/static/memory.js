// What a browser's tab remembers across Back, reload and signing in again: drafts, open folds and scroll positions.

import { h } from "./dom.js";

const PREFIX = `noeta ${location.pathname} `;
const values = new Map();

/** A value that JSON can hold, with get() and set(). Setting it to nothing, or to `initial`, forgets it. */
export function remembered(key, initial = "") {
  const name = PREFIX + JSON.stringify(key);
  return {
    get() {
      if (!values.has(name)) values.set(name, JSON.parse(sessionStorage.getItem(name)));
      return values.get(name) ?? initial;
    },
    set(value) {
      values.set(name, value);
      sessionStorage.removeItem(name);
      try {
        if (value != null && value !== initial) sessionStorage.setItem(name, JSON.stringify(value));
      } catch {
        // The storage is full, so this lasts only until a reload.
      }
    },
  };
}

export function forgetAll() {
  values.clear();
  for (const name of Object.keys(sessionStorage)) if (name.startsWith(PREFIX)) sessionStorage.removeItem(name);
}

/** The attributes that tie a field to a remembered text. */
export function bound(draft) {
  return { value: draft.get(), oninput: ({ target }) => draft.set(target.value) };
}

/** A <details> that stays as it was left. `body()` is called only while it is open. */
export function fold(name, key, summary, body, initially = false) {
  const open = remembered(["fold", key], initially);
  const attributes = { key: JSON.stringify(key), open: open.get(), ontoggle: ({ target }) => open.set(target.open) };
  return h(name, attributes, h("summary", summary), open.get() && body());
}

const placed = new WeakSet();

/** The attributes of an element that keeps its scroll position. With `followsEnd`, it stays at its end until left. */
export function scroller(key, { followsEnd = false } = {}) {
  const top = remembered(["scroll", key], null);
  return {
    key: JSON.stringify(key),
    onscroll({ target }) {
      const atEnd = target.scrollHeight - target.scrollTop - target.clientHeight < 40;
      top.set(followsEnd && atEnd ? null : target.scrollTop);
    },
    after(element) {
      if (top.get() === null && followsEnd) element.scrollTop = element.scrollHeight;
      else if (!placed.has(element)) element.scrollTop = top.get();
      placed.add(element);
    },
  };
}
