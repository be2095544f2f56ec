// The box in which a message is written.

import { focus, h } from "./dom.js";
import { label, upload } from "./files.js";
import { bound, remembered } from "./memory.js";
import { newKey, taskPath } from "./server.js";
import { attempt, write } from "./writing.js";

/** A phone's keyboard has no Shift-Enter, so there Enter adds a line. */
const TOUCH = matchMedia("(pointer: coarse)");

/** A draft's files are references, or else {name, size, content} until they are sent. A reload loses a `content`. */
function draftOf(taskId) {
  return { words: remembered(["message", taskId]), files: remembered(["message files", taskId], []) };
}

/** Adds to what is in a task's box. */
export function addToDraft(taskId, message, references) {
  const { words, files } = draftOf(taskId);
  words.set([words.get(), message].filter(Boolean).join("\n\n"));
  files.set([...files.get(), ...references]);
}

export function composer(taskId, sent) {
  const { words, files } = draftOf(taskId);
  const sending = attempt();
  // Sending the same draft again, after an error that may have hidden a success, delivers it once.
  const tried = remembered(["message tried", taskId], null);
  const isLost = (file) => !file.id && !(file.content instanceof File);

  async function reference(file) {
    if (isLost(file)) throw new Error(`The reload lost ${file.name}. Attach it again, or remove it.`);
    if (file.id) return file;
    return upload(taskId, file.content).catch((error) => {
      throw Object.assign(error, { message: `${file.name} was not sent: ${error.message}` });
    });
  }

  async function say(timing) {
    const message = words.get();
    if (!message.trim() && !files.get().length) return;
    await sending.run(async () => {
      const attachments = [];
      for (const file of files.get()) attachments.push(await reference(file));
      const body = { message, attachments: attachments.length ? attachments : null };
      if (tried.get()?.body !== JSON.stringify(body)) tried.set({ body: JSON.stringify(body), key: newKey() });
      await write(taskPath(taskId, "say"), { ...body, timing }, { key: tried.get().key });
      for (const part of [words, files, tried]) part.set(null);
      sent();
    });
    focus(".composer textarea");
  }

  function add(chosen) {
    const added = [...chosen].map((content) => ({ name: content.name, size: content.size, content }));
    const kept = files.get().filter((file) => !(isLost(file) && added.some(({ name }) => name === file.name)));
    files.set([...kept, ...added]);
  }

  function onkeydown(event) {
    // Safari ends a composition before it reports the Enter that ended it, but gives that key the code 229.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    const now = event.ctrlKey || event.metaKey;
    if (TOUCH.matches && !now) return;
    event.preventDefault();
    return say(now ? "now" : "next_turn");
  }

  function onpaste({ clipboardData }) {
    // A spreadsheet offers a picture of the cells along with their text.
    if (!sending.busy && !clipboardData.types.includes("text/plain")) add(clipboardData.files);
  }

  function onchange({ target }) {
    add(target.files);
    target.value = "";
  }

  function chosen(file) {
    const onclick = () => {
      files.set(files.get().filter((each) => each !== file));
      focus(".composer textarea");
    };
    const remove = h("button.quiet", { onclick, disabled: sending.busy }, "Remove");
    return h("li", h("span.file", label(file)), isLost(file) && h("small.problem", "Attach it again"), remove);
  }

  /** `more` goes at the end of the buttons. */
  function view(more) {
    const field = { rows: 2, placeholder: "Write a message", "aria-label": "Message", onkeydown, onpaste };
    return h(
      "div.composer",
      h("textarea", { ...field, ...bound(words), readonly: sending.busy }),
      h("ul.files", files.get().map(chosen)),
      sending.view(),
      h(
        "div.actions",
        h("button.primary", { onclick: () => say("next_turn"), title: "Enter" }, "Send for next turn"),
        h("button", { onclick: () => say("now"), title: "Ctrl-Enter: it is read in the running turn" }, "Send now"),
        h(
          "label.button.attach",
          "Attach",
          h("input", { type: "file", multiple: true, onchange, disabled: sending.busy }),
        ),
        more,
      ),
    );
  }

  return { view };
}
