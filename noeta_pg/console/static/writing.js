// Every write goes through here, so that none is made without a name.

import { ask, confirm } from "./dialog.js";
import { h, render } from "./dom.js";
import { checkVisitor, link, name, Refusal, send, session } from "./server.js";

/** The verbs that log who asked for them. */
const SIGNED =
  /\/(answer|cancel|stop_turn|resume|retry|rewind|fork|retry_many|retry_shown|pause_schedule|run_schedule|fork_many)$/;

/** Resolves to the reply. A repeat with the same `key` is made once. */
export async function write(path, body = {}, { key, method = "POST" } = {}) {
  await ensureName();
  const signature = SIGNED.test(path) && !session.names_user && { on_behalf_of: name.get() };
  return send(method, path, { ...body, ...signature }, key);
}

/** The name that this tab last knew of. Another may change it while the top of this one is out of sight. */
let known = name.get();

export async function ensureName() {
  await checkVisitor();
  if (session.names_user) return;
  const isChanged = known !== "" && known !== name.get();
  if ((!name.get() || isChanged) && !(await askName())) {
    throw new Refusal(400, "Nothing was sent, since it needs your name.");
  }
  known = name.get();
}

export async function askName() {
  const isChanged = known !== "" && name.get() !== "" && known !== name.get();
  let typed = name.get();
  const oninput = ({ target }) => {
    typed = target.value;
  };
  const field = { value: typed, oninput, required: true, pattern: ".*\\S.*", maxlength: 100, autocomplete: "name" };
  const body = () => [
    isChanged && h("p", `Another tab has changed the name from ${known} to ${name.get()}.`),
    h("p", "What you decide is logged under this name, in every tab of this browser, until you sign out."),
    h("label.field", "Your name", h("input", field)),
  ];
  const agreed = await ask({ title: "Who is deciding?", body, yes: "Use this name" });
  if (agreed) {
    known = typed.trim().replace(/\s+/g, " ");
    name.set(known);
  }
  return agreed;
}

/** The state of a button's work. `run(work)` does one at a time, and `view()` says why the last one failed. */
export function attempt() {
  let failure = null;
  /** An outage that was noticed after this time is the one that made the work fail. */
  let soundAt = 0;
  const state = {
    busy: false,
    /** Resolves to what `work` does, or to undefined if that fails. Throw an Error to refuse what was typed. */
    async run(work) {
      if (state.busy) return;
      [state.busy, failure] = [true, null];
      render();
      try {
        return await work();
      } catch (error) {
        [failure, soundAt] = [error, link.trouble ? 0 : performance.now()];
      } finally {
        state.busy = false;
        render();
      }
    },
    get problem() {
      const isOver = failure?.isOutage && link.lostAt > soundAt && !link.trouble;
      return isOver ? "The connection is back. If this has not taken effect, try again." : failure?.message;
    },
    view: () => h("p.problem", { role: "alert", tabindex: -1 }, state.problem),
  };
  return state;
}

export function confirmCancel() {
  const warning = "Its children are cancelled too, and what is cancelled may undo its work. That cannot be taken back.";
  return confirm("Cancel this task?", warning, "Cancel task", "Keep it");
}
