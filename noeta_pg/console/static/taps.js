// A click counts only for what the person saw. The second half of a double tap must not press whatever the first half
// has brought under the finger, and a card's buttons take no click just after the card has come or moved.

import { render } from "./dom.js";

const SETTLING_MS = 500;
const CONTROLS = "button, a";
const DOUBLE_TAP = { ms: 500, pixels: 30 };

let last = null;

function isStray({ clientX: x, clientY: y, timeStamp, target }) {
  const control = target.closest(CONTROLS);
  if (!control || !last || timeStamp - last.timeStamp > DOUBLE_TAP.ms) return false;
  if (Math.hypot(x - last.x, y - last.y) > DOUBLE_TAP.pixels) return false;
  const was = last.places.get(control);
  return !(was && x >= was.left - 1 && x <= was.right + 1 && y >= was.top - 1 && y <= was.bottom + 1);
}

/** Give `after` to a card, and `attributes()` to each of its rows of buttons. */
export function steadiness() {
  let place = null;
  let settling = null;
  let isSteady = false;

  function after(element) {
    if (element === place?.element && element.offsetTop === place.top) return;
    place = { element, top: element.offsetTop };
    if (isSteady) render();
    isSteady = false;
    clearTimeout(settling);
    settling = setTimeout(() => {
      isSteady = true;
      render();
    }, SETTLING_MS);
  }

  return { after, attributes: () => ({ role: "group", "aria-disabled": !isSteady && "true" }) };
}

function forget() {
  last = null;
}

export function guardTaps() {
  const onclick = (event) => {
    if (!event.detail) return; // It is the keyboard's.
    if (isStray(event) || event.target.closest(".actions[aria-disabled]")) {
      event.preventDefault();
      return event.stopPropagation();
    }
    const reachable = (document.querySelector("dialog[open]") ?? document).querySelectorAll(CONTROLS);
    const places = new Map([...reachable].map((control) => [control, control.getBoundingClientRect()]));
    last = { x: event.clientX, y: event.clientY, timeStamp: event.timeStamp, places };
  };
  addEventListener("click", onclick, { capture: true });
  // Two clicks with typing between them are no double tap.
  addEventListener("input", forget, { capture: true });
}
