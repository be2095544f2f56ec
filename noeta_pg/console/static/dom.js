// Builds the page. A string is only ever a text node or an attribute's value.

/** h("a.quiet", {href}, "text", child): a class follows each dot, and null or false is left out. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(key, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

function present(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false);
}

const drawn = new WeakMap();

/** Draws an element's contents again if their data has changed, and keeps the keyboard's place. */
export function redraw(element, data, draw) {
  const key = JSON.stringify(data);
  if (drawn.get(element) === key) return;
  drawn.set(element, key);
  const identity = (each) => each.getAttribute("href") ?? each.textContent;
  const focused = element.contains(document.activeElement) ? identity(document.activeElement) : null;
  fill(element, draw(data));
  if (focused) [...element.querySelectorAll("a, button, summary")].find((each) => identity(each) === focused)?.focus();
}

export function empty(title, text) {
  return h("div.empty", h("h2", title), text && h("p", text));
}

/** Resolves to whether the person agreed. */
export function confirm(title, text, yes, no) {
  const choice = (name, label, value) => h(name, { onclick: () => dialog.close(value) }, label);
  const buttons = h("div.actions", choice("button", no, ""), choice("button.danger", yes, "yes"));
  const dialog = h("dialog", { "aria-label": title }, h("h2", title), h("p", text), buttons);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
