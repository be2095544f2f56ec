// Signing in and out, and the name under which a person acts.

import { focus, h } from "./dom.js";
import { forgetAll, remembered } from "./memory.js";
import { get, name, session, token, visitorOf } from "./server.js";
import { askName } from "./writing.js";

/** While the form is shown: why it is, and what has been typed. */
let form = null;

export function isSignedIn() {
  return "read_only" in session;
}

/** Reads the session. A link's token is kept only if the server takes it, so an old link cannot sign anyone out. */
export async function enter() {
  const [, offered] = location.hash.match(/^#token=(.*)/s) ?? [];
  if (offered !== undefined) {
    try {
      await get("ui/session", {}, offered);
      token.set(offered);
    } catch (error) {
      if (error.status !== 401) throw error;
      if (!token.get()) token.set(offered); // The form will say what is wrong with it.
    }
    history.replaceState(null, "", "#/");
  }
  Object.assign(session, await get("ui/session"));
  form = null;
  // A host application may have signed someone else in, who must not find the last one's drafts.
  const visitor = remembered("visitor");
  if (visitor.get() !== visitorOf(session)) forgetAll();
  visitor.set(visitorOf(session));
}

/** Drafts outlive a token that has stopped working, but not a person's own choice to sign out. */
export function signedOut(problem, { forGood = false } = {}) {
  delete session.read_only;
  form = { problem, typed: form?.typed ?? "" };
  if (forGood) forgetAll();
  focus(".sign-in input");
}

export function signInForm(open) {
  if (!form) return null;

  function onsubmit(event) {
    event.preventDefault();
    token.set(form.typed.trim().replace(/^.*#token=/, "")); // The whole link will do.
    form.typed = "";
    open();
  }

  const oninput = ({ target }) => Object.assign(form, { typed: target.value });
  const field = { type: "password", required: true, autocomplete: "current-password", value: form.typed, oninput };
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h("p.muted", "The console printed its token when it started, unless NOETA_CONSOLE_TOKEN sets it."),
    h("label.field", "Token", h("input", field)),
    h("p.problem", { role: "alert" }, form.problem),
    h("button.primary", "Sign in"),
  );
}

export function account(close) {
  function signOut() {
    token.set("");
    name.set("");
    close();
    signedOut("", { forGood: true });
  }

  function who() {
    if (session.read_only) return h("span.badge", "read-only");
    if (session.names_user) return h("span.muted", session.user);
    const title = "The name under which your decisions are logged";
    return h("button.quiet.name", { onclick: askName, title }, name.get() ? `As ${name.get()}` : "Give your name");
  }

  const canLeave = token.get() !== "";
  return h(
    "div",
    { id: "session" },
    isSignedIn() && [who(), canLeave && h("button.quiet", { onclick: signOut }, "Sign out")],
  );
}
