// Signs in, chooses the page, and keeps it fresh. A page is {node, refresh(), taskId}.

import { empty, fill, h } from "./dom.js";
import { follow, get, name, Refusal, session, token } from "./server.js";
import { taskPage } from "./task.js";
import { tasksPage } from "./tasks.js";
import { waitingPage } from "./waiting.js";

const PAGES = { "": waitingPage, tasks: tasksPage, task: taskPage };
const main = document.querySelector("main");
const trouble = document.querySelector("#trouble");

let page = null;
let following = new AbortController();

async function open() {
  following.abort();
  page = null;
  if (location.hash.startsWith("#token=")) {
    token.set(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/");
  }
  if (!("read_only" in session)) {
    try {
      Object.assign(session, await get("ui/session"));
      showSession();
    } catch (error) {
      if (error.status !== 401) setTimeout(open, 2000);
      return fail(error);
    }
  }

  const [, path, query] = location.hash.match(/^#\/([^?]*)\??(.*)/s) ?? [null, "", ""];
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.page === (path ? "tasks" : "waiting") ? "page" : null;
  }
  if (!Object.hasOwn(PAGES, path)) return fill(main, empty("There is no such page"));
  page = PAGES[path](new URLSearchParams(query), () => refresh(page));
  fill(main, page.node);
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
  refresh(page);
  listen();
}

/** A browser has only six connections to a server, so a hidden tab gives its own up. */
function listen() {
  following.abort();
  following = new AbortController();
  if (page && !document.hidden) follow(page.taskId, following.signal, () => refresh(page), fail);
}

/** One read at a time, with a rest as long as it took. Hints that come meanwhile become one more. */
async function refresh(mine) {
  if (!mine) return;
  mine.stale = true;
  if (mine.reading) return;
  mine.reading = true;
  while (mine.stale && mine === page) {
    mine.stale = false;
    const began = performance.now();
    try {
      await mine.refresh();
      trouble.textContent = "";
      if (mine === page && !mine.node.isConnected) fill(main, mine.node);
    } catch (error) {
      if (mine === page) fail(error);
    }
    await new Promise((resolve) => setTimeout(resolve, Math.min(performance.now() - began, 1000)));
  }
  mine.reading = false;
}

function fail(error) {
  if (!(error instanceof Refusal)) console.error(error);
  const { status, ours, message } = error;
  if (status === 401 && ours) signIn(token.get() ? message : "");
  else if (status === 401) fill(main, empty("Signed out", message));
  else if (status === 0 || status >= 502) trouble.textContent = `Reconnecting… ${message}`;
  else fill(main, empty(status === 404 && ours ? "There is no such task" : "Something went wrong", message));
}

function signIn(problem) {
  following.abort();
  page = null;
  delete session.read_only;
  trouble.textContent = "";
  fill(document.querySelector("#session"));
  const field = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const submit = (event) => {
    event.preventDefault();
    token.set(field.value.trim());
    open();
  };
  fill(
    main,
    h(
      "form.card.sign-in",
      { onsubmit: submit },
      h("h1", "Sign in"),
      h("p.muted", "The console printed its token when it started, unless NOETA_CONSOLE_TOKEN sets it."),
      h("label.field", "Token", field),
      h("p.problem", { role: "alert" }, problem),
      h("button.primary", "Sign in"),
    ),
  );
  field.focus();
}

function showSession() {
  const signOut = () => {
    token.set("");
    signIn("");
  };
  const yourName = h("input", {
    value: name.get(),
    placeholder: "Your name",
    "aria-label": "Your name, which is logged with your answers",
    maxlength: 100,
    oninput: () => name.set(yourName.value.trim()),
  });
  fill(
    document.querySelector("#session"),
    session.read_only ? h("span.badge", "read-only") : session.names_user ? h("span.muted", session.user) : yourName,
    token.get() && h("button.quiet", { onclick: signOut }, "Sign out"),
  );
}

addEventListener("hashchange", open);
document.addEventListener("visibilitychange", listen);
open();
