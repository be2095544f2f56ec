// Attachments. The browser never opens one: it is saved, or else decoded to pixels.

import { h } from "./dom.js";
import { brief } from "./format.js";
import { request, taskPath } from "./server.js";
import { attempt } from "./writing.js";

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MOST_PIXELS_ACROSS = 1600;
const SIZES = Object.entries({ MiB: 2 ** 20, KiB: 2 ** 10 });
/** A large file on a slow line takes longer than other requests may. */
const PATIENT = { signal: null };

export function label({ name, size }) {
  const [unit, scale] = SIZES.find(([, scale]) => size >= scale) ?? ["B", 1];
  return [h("bdi", brief(name ?? "A file", 80)), size > 0 && h("small.muted", ` ${Math.round(size / scale)} ${unit}`)];
}

/** Resolves to the reference that `say` takes. */
export async function upload(taskId, file) {
  const options = { method: "POST", body: file, headers: { "Content-Type": file.type || "application/octet-stream" } };
  return (await request(taskPath(taskId, "attach"), { name: file.name }, { ...options, ...PATIENT })).json();
}

/** Returns a function that describes a list of a task's references. */
export function attachments(taskId) {
  const states = new Map();

  async function read({ id }) {
    const response = await request(taskPath(taskId, "attachment"), { id }, PATIENT);
    return new Blob([await response.blob()], { type: "application/octet-stream" });
  }

  async function save(file) {
    const href = URL.createObjectURL(await read(file));
    Object.assign(document.createElement("a"), { href, download: brief(file.name ?? "file", 255) }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  async function picture(file) {
    const pixels = await createImageBitmap(await read(file)).catch(() => {
      throw new Error("This file is not a picture that the browser can read.");
    });
    const scale = Math.min(1, MOST_PIXELS_ACROSS / Math.max(pixels.width, pixels.height));
    const [width, height] = [pixels.width, pixels.height].map((length) => Math.ceil(length * scale));
    const after = (canvas) => canvas.getContext("2d").drawImage(pixels, 0, 0, width, height);
    return h("canvas", { width, height, after, role: "img", "aria-label": brief(file.name ?? "A picture") });
  }

  function describe(file) {
    if (!states.has(file.id)) states.set(file.id, { reading: attempt(), picture: null });
    const state = states.get(file.id);
    const toggle = async () => {
      state.picture = state.picture ? null : await state.reading.run(() => picture(file));
    };
    return h(
      "li",
      h("button.file", { title: "Download", onclick: () => state.reading.run(() => save(file)) }, label(file)),
      PICTURES.includes(file.media_type) && h("button.quiet", { onclick: toggle }, state.picture ? "Hide" : "Show"),
      state.picture,
      state.reading.problem && state.reading.view(),
    );
  }

  return (files) => Array.isArray(files) && h("ul.files", files.filter((file) => file?.id).map(describe));
}
