// The one way to render. A view describes the page with `h`, and `patch` makes the DOM match the description.
// A string is only ever a text node or an attribute's value.

class Description {
  constructor(name, attributes, children) {
    Object.assign(this, { name, attributes, children });
  }
}

/**
 * h("a.quiet", {href}, "text", child): a class follows each dot, and null or false is left out.
 *
 * `key` tells siblings apart when they come and go. `style` is an object. `onclick` and the like are followed by a
 * render, and by another when their promise settles. `after(element)` is called after each render.
 */
export function h(name, ...children) {
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  return new Description(name, attributes, children);
}

let draw = () => {};
let due = false;
let afterwards = [];

/** Makes `view()` the contents of `root`, now and at each render. */
export function mount(root, view) {
  draw = () => patch(root, [view()]);
  root.replaceChildren();
  render();
}

/** Draws the page from its state, once the running code has finished. `then` is called when it is drawn. */
export function render(then) {
  if (then) afterwards.push(then);
  if (due) return;
  due = true;
  queueMicrotask(() => {
    due = false;
    draw();
    const calls = afterwards;
    afterwards = [];
    for (const call of calls) call();
  });
}

/** Moves the keyboard to the first element that matches, once the page has been drawn. */
export function focus(selector, options) {
  render(() => document.querySelector(selector)?.focus(options));
}

/** For each node, its identity among its siblings and the description that it was last made to match. */
const drawn = new WeakMap();

function patch(parent, children) {
  const wanted = identify(children, "", new Map());
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const identity = drawn.get(node)?.identity;
    if (wanted.has(identity)) kept.set(identity, node);
    else if (identity) node.remove(); // Any other is a browser extension's.
  }
  let next = parent.firstChild;
  for (const [identity, child] of wanted) {
    const node = kept.get(identity) ?? create(child);
    while (next && !drawn.has(next)) next = next.nextSibling;
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    const before = drawn.get(node)?.child;
    drawn.set(node, { identity, child });
    if (child === before) continue;
    if (child instanceof Description) update(node, child, before?.attributes ?? {});
    else node.data = child;
  }
}

/** A child with no key is known by its place, in which those left out count: one that appears displaces no other. */
function identify(children, path, found) {
  children.forEach((child, index) => {
    const place = `${path}/${index}`;
    if (Array.isArray(child)) identify(child, place, found);
    else if (child instanceof Description) {
      const keyed = child.attributes.key != null && `${child.name} ${path} key ${child.attributes.key}`;
      found.set(keyed && !found.has(keyed) ? keyed : `${child.name} ${place}`, child);
    } else if (child != null && child !== false) found.set(place, String(child));
  });
  return found;
}

function create(child) {
  return child instanceof Description ? document.createElement(child.name.split(".")[0]) : new Text();
}

const NOT_ATTRIBUTES = new Set(["key", "after", "class", "checked"]);

function update(element, { name, attributes, children }, before) {
  const classes = [...name.split(".").slice(1), attributes.class].filter(Boolean).join(" ");
  if (element.className !== classes) element.className = classes;
  const isField = element.matches("input, textarea, select");
  for (const key of Object.keys({ ...before, ...attributes })) {
    const value = attributes[key];
    if (value === before[key] || NOT_ATTRIBUTES.has(key) || (key === "value" && isField)) continue;
    if (key.startsWith("on")) element.addEventListener(key.slice(2), dispatch);
    else if (key === "style") restyle(element, value ?? {}, before.style ?? {});
    else if (value == null || value === false) element.removeAttribute(key);
    else element.setAttribute(key, value === true ? "" : value);
  }
  patch(element, children);
  if (isField) refill(element, attributes, before);
  if (attributes.after) afterwards.unshift(() => attributes.after(element));
}

function restyle(element, style, before) {
  for (const key of Object.keys({ ...before, ...style })) {
    if (style[key] !== before[key]) element.style[key] = style[key] ?? "";
  }
}

/** Only a change of state overwrites what a person has typed or chosen. A list's options may come after its value. */
function refill(field, { value, checked }, before) {
  const isIdleList = value != null && field.matches("select:not(:focus)");
  if ((value !== before.value || isIdleList) && field.value !== String(value ?? "")) field.value = value ?? "";
  if (checked !== before.checked) field.checked = Boolean(checked);
}

function dispatch(event) {
  const result = drawn.get(event.currentTarget).child.attributes[`on${event.type}`]?.(event);
  render();
  if (result instanceof Promise) result.finally(render);
}
