// The second half of a double tap must not press whatever the first half has brought under the finger.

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

export function guardTaps() {
  const onclick = (event) => {
    if (!event.detail) return; // It is the keyboard's.
    if (isStray(event)) {
      event.preventDefault();
      return event.stopPropagation();
    }
    const reachable = (document.querySelector("dialog[open]") ?? document).querySelectorAll(CONTROLS);
    const places = new Map([...reachable].map((control) => [control, control.getBoundingClientRect()]));
    last = { x: event.clientX, y: event.clientY, timeStamp: event.timeStamp, places };
  };
  addEventListener("click", onclick, { capture: true });
}
