// The ways to go back in a conversation: to edit a message, to have a reply written again, and to fork.

import { addToDraft } from "./composer.js";
import { ask, confirm } from "./dialog.js";
import { h } from "./dom.js";
import { taskHref } from "./format.js";
import { bound, remembered } from "./memory.js";
import { taskPath } from "./server.js";
import { write } from "./writing.js";

const FORGETS = `and all that came after it, with any running turn, queued message or open request, and cancels the
  subagents started since. What tools have done stays done, and the model may call them again. The log keeps everything.`;
const COPIES = `A new task gets the conversation up to just before this message, with copies of its timers, and waits
  there. Its tools run for real. This task stays as it is.`;

function filesOf({ data }) {
  return Array.isArray(data.attachments) ? data.attachments : [];
}

export async function edit(taskId, entry) {
  const draft = remembered(["edit", taskId, entry.seq], entry.text ?? "");
  const files = filesOf(entry);
  const body = () => [
    h("textarea.reword", { ...bound(draft), rows: 5, required: !files.length, "aria-label": "The new message" }),
    files.length > 0 && h("p.muted", "Its attachments are sent again."),
    h("p", `The conversation forgets the old message ${FORGETS}`),
  ];
  if (!(await ask({ title: "Edit this message?", body, yes: "Replace it", danger: true }))) return;
  const message = draft.get();
  if (!message.trim() && !files.length) throw new Error("The new message is blank, so nothing was changed.");
  try {
    await write(taskPath(taskId, "rewind"), { before_seq: entry.seq });
    await write(taskPath(taskId, "say"), { message, attachments: files.length ? files : null });
  } catch (error) {
    // The old message may be gone, and with it the way back to this draft.
    addToDraft(taskId, message, files);
    throw new Error(`Your text is kept in the message box. ${error.message}`);
  }
  draft.set(null);
}

export async function regenerate(taskId, entry) {
  if (!(await confirm("Write this reply again?", `The conversation forgets this reply ${FORGETS}`, "Regenerate")))
    return;
  await write(taskPath(taskId, "rewind"), { before_seq: entry.seq });
  await write(taskPath(taskId, "retry"));
}

export async function retryTurn(taskId) {
  const warning =
    "The model is called with the conversation as it stands, and may call tools. No finished call runs again.";
  if (await confirm("Go on with this turn?", warning, "Retry turn")) await write(taskPath(taskId, "retry"));
}

/** A fork at a person's message has that message in its box, to change and send. */
export async function fork(taskId, entry, key) {
  if (!(await ask({ title: "Fork from here?", body: COPIES, yes: "Fork" }))) return;
  const { task_id } = await write(taskPath(taskId, "fork"), { before_seq: entry.seq }, { key });
  if (entry.role === "user") addToDraft(task_id, entry.text, filesOf(entry));
  location.hash = taskHref(task_id);
  return task_id;
}
