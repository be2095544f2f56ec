// Chooses the page, keeps it fresh, and draws it within the frame that all pages share.
//
// A page is a function of (parameters, refreshNow) that returns {refresh, view, title, taskId}. `refresh()` reads from
// the server into the page's state. `view()` describes that state, and is first called after a refresh has succeeded.

import { arrive, floor, here, leave, visit } from "./address.js";
import { dialogs, dismissAll } from "./dialog.js";
import { focus, h, mount, render } from "./dom.js";
import { failuresPage } from "./failures.js";
import { empty } from "./format.js";
import { schedulesPage } from "./schedules.js";
import { checkVisitor, follow, link, Refusal, token } from "./server.js";
import { account, enter, isSignedIn, signedOut, signInForm } from "./signing.js";
import { guardTaps } from "./taps.js";
import { taskPage } from "./task.js";
import { tasksPage } from "./tasks.js";
import { tenantsPage } from "./tenants.js";
import { waitingPage } from "./waiting.js";

/** By path. One with a `label` has a link at the top, and any other counts as `under` one that has. */
const PAGES = {
  "": { make: waitingPage, label: "Waiting for you" },
  tasks: { make: tasksPage, label: "Tasks" },
  task: { make: taskPage, under: "tasks" },
  failures: { make: failuresPage, label: "Failures" },
  schedules: { make: schedulesPage, label: "Schedules" },
  tenants: { make: tenantsPage, label: "Tenants and cost" },
};

const MOST_KEPT = 8;
const SLOW_MS = 3000;

/** The last few visits, so that Back finds each page as it was left. */
const visits = new Map();
let current = null;
let refused = null;
let following = new AbortController();

async function open() {
  following.abort();
  leave();
  dismissAll();
  if (!isSignedIn() || location.hash.startsWith("#token=")) {
    current = null;
    try {
      await patiently(enter());
    } catch (error) {
      if (error.status !== 401) setTimeout(open, 2000);
      return fail(error);
    }
  }
  refused = null;
  current = resume();
  if (current) current.loaded = arrive();
  focus("main", { preventScroll: true });
  refresh(current);
  listen();
}

function resume() {
  const { path, parameters } = here();
  if (!Object.hasOwn(PAGES, path)) {
    refused = empty("There is no such page");
    return null;
  }
  const key = visit();
  const mine = visits.get(key) ?? { key, page: PAGES[path].make(parameters, () => refresh(mine)) };
  visits.delete(key);
  visits.set(key, mine);
  if (visits.size > MOST_KEPT) visits.delete(visits.keys().next().value);
  return mine;
}

/** A browser has only six connections to a server, so a hidden tab gives its own up. */
function listen() {
  following.abort();
  following = new AbortController();
  if (current && !document.hidden) follow(current.page.taskId, following.signal, () => refresh(current), fail);
}

/** One read at a time, with a rest as long as it took. Hints that come meanwhile become one more. */
async function refresh(mine) {
  if (!mine) return;
  mine.stale = true;
  if (mine.reading) return;
  mine.reading = true;
  while (mine.stale && mine === current) {
    mine.stale = false;
    const began = performance.now();
    mine.readAt = began;
    try {
      await patiently(checkVisitor().then(() => mine.page.refresh()));
      mine.hasRead = true;
      if (mine === current) {
        refused = null;
        mine.loaded?.();
        mine.loaded = null;
      }
    } catch (error) {
      if (mine === current) fail(error);
    }
    render();
    await new Promise((resolve) => setTimeout(resolve, Math.min(performance.now() - began, 1000)));
  }
  mine.reading = false;
}

/** A database that is frozen refuses nothing, so only the time that a read takes can tell. */
async function patiently(reading) {
  const slow = setTimeout(lose, SLOW_MS, "The database is slow to answer, so this page may be out of date.");
  try {
    await reading;
    link.trouble = "";
  } finally {
    clearTimeout(slow);
  }
}

function lose(trouble) {
  Object.assign(link, { trouble, lostAt: performance.now() });
  render();
}

function fail(error) {
  if (!(error instanceof Refusal)) console.error(error);
  const { status, ours, message } = error;
  if (error.isOutage) return lose(`Reconnecting… ${message}`);
  link.trouble = "";
  if (status === 401 && ours) {
    close();
    signedOut(token.get() ? message : "");
  } else if (status === 401) refused = empty("Signed out", message);
  else refused = empty(status === 404 && ours ? "There is no such task" : "Something went wrong", message);
  render();
}

function close() {
  following.abort();
  leave();
  dismissAll();
  visits.clear();
  current = refused = null;
  floor.height = 0;
}

function view() {
  const { path } = here();
  const section = PAGES[path]?.under ?? path;
  const links = Object.entries(PAGES).map(
    ([to, { label }]) => label && h("a", { href: `#/${to}`, "aria-current": to === section && "page" }, label),
  );
  const isShown = current?.hasRead && !refused;
  const title = isShown ? `${current.page.title()} · noeta` : "noeta";
  if (document.title !== title) document.title = title;
  const content = isShown ? current.page.view() : (refused ?? signInForm(open) ?? h("p.muted", "Loading…"));
  return h(
    "div",
    { style: { minHeight: `${floor.height}px` } },
    h(
      "header.top",
      h("a.brand", { href: "#/" }, h("img", { src: "icon.svg", alt: "", width: 22, height: 22 }), "noeta"),
      h("nav", { "aria-label": "Pages" }, links),
      account(close),
    ),
    h("p", { id: "trouble", role: "status" }, link.trouble || null),
    h("main", { tabindex: -1 }, h("div", { key: isShown ? current.key : "" }, content)),
    dialogs(),
  );
}

mount(document.body, view);
guardTaps();
setInterval(render, 5000); // For times such as "2 min ago".
// Hints come every two seconds, unless the database has frozen under them.
setInterval(() => !document.hidden && performance.now() - current?.readAt > SLOW_MS && refresh(current), 1000);
addEventListener("hashchange", open);
addEventListener("storage", ({ key }) => (key === token.key ? followOtherTab() : render()));
document.addEventListener("visibilitychange", listen);
open();

/** Another tab has signed in or out. */
function followOtherTab() {
  close();
  signedOut("", { forGood: !token.get() });
  if (token.get()) open();
}
