// The first page: all that waits for a person. Its search, filters, order and place live in the address.

import { amend, href } from "./address.js";
import { deck } from "./attention.js";
import { h } from "./dom.js";
import { brief, empty, taskHref } from "./format.js";
import { session } from "./server.js";

const PAGE = 25;
const TYPING_MS = 250;
const MOST_TYPED = 200;
const TYPES = { "": "All", approval: "Approvals", question: "Questions", stopped: "Stopped" };
const ORDERS = { "": "Oldest first", newest: "Newest first", expiring: "Expiring first" };
const FILTERS = ["search", "type", "kind", "tenant", "tree"];

export function waitingPage(parameters, refreshNow) {
  const cards = deck(asking, PAGE);
  const isFiltered = () => FILTERS.some((name) => asking()[name]);
  let typing = null;

  /** Any other parameter is a stray, such as those that mail programs add. */
  function asking() {
    const asked = Object.fromEntries([...FILTERS, "order", "after"].map((name) => [name, parameters.get(name) ?? ""]));
    const among = (choices, value) => (Object.hasOwn(choices, value) ? value : "");
    return { ...asked, type: among(TYPES, asked.type), order: among(ORDERS, asked.order) };
  }

  function change(changes, delayMs = 0) {
    amend(parameters, { after: null, ...changes });
    clearTimeout(typing);
    typing = setTimeout(refreshNow, delayMs);
  }

  function select(name, label, options) {
    const onchange = ({ target }) => change({ [name]: target.value });
    const choices = options.map(([value, words]) => h("option", { key: value, value }, brief(words, 60)));
    return (more) => h("select", { "aria-label": label, value: asking()[name], onchange }, choices, more);
  }

  /** The kinds or the tenants that have something waiting. */
  function choice(name, label, any) {
    const { first, total } = cards.reply[name];
    const names = new Set([...first.map((each) => each.name), asking()[name]].filter(Boolean));
    if (!names.size && name === "tenant") return null;
    const unlisted = total - first.length;
    const more = unlisted > 0 && h("option", { disabled: true }, `${unlisted.toLocaleString()} more: search by name`);
    return select(name, label, [["", any], ...[...names].map((each) => [each, each])])(more);
  }

  function types() {
    const { counts } = cards.reply;
    const all = Object.values(counts).reduce((sum, count) => sum + count, 0);
    const buttons = Object.entries(TYPES).map(([type, label]) => {
      const count = type ? (counts[type] ?? 0) : all;
      const attributes = { "aria-pressed": String(type === asking().type), onclick: () => change({ type }) };
      return h("button", attributes, label, " ", h("b", { "data-state": count > 0 && type }, count.toLocaleString()));
    });
    return h("div.types", { role: "group", "aria-label": "What waits" }, buttons);
  }

  function search() {
    return h("input", {
      type: "search",
      "aria-label": "Search",
      placeholder: "Search prompts, arguments, ids",
      maxlength: MOST_TYPED,
      value: asking().search,
      oninput: ({ target }) => change({ search: target.value }, TYPING_MS),
    });
  }

  function summary() {
    const { total, before } = cards.reply;
    const open = cards.open();
    const whole = `${total.toLocaleString()} open${isFiltered() ? (total === 1 ? " matches" : " match") : ""}`;
    const range = `${(before + 1).toLocaleString()} to ${(before + open).toLocaleString()} of `;
    return [open > 0 && open < total && range, whole];
  }

  function clearing() {
    function onclick() {
      cards.clear();
      return refreshNow();
    }

    if (cards.settled()) return h("button", { key: "clear", onclick }, "Clear what is settled");
    return cards.unseen() > 0 && h("button", { key: "new", onclick }, "Show what is new");
  }

  function pager() {
    const to = (after, label) => h("a.button", { href: href("", { ...asking(), after }) }, label);
    const [previous, next] = [asking().after, cards.next()];
    const links = [previous ? to(cards.reply.previous, "Previous") : null, next && to(next, "Next")];
    return links.some(Boolean) && h("p.deck-end", links);
  }

  function nothing() {
    if (cards.reply.total) return cards.reply.before === cards.reply.total && empty("Nothing is left on this page");
    if (!isFiltered()) {
      return empty("Nothing is waiting for you", "Approvals, questions and stopped tasks appear here as they come.");
    }
    return empty("Nothing open matches", h("a", { href: href("") }, "Show all that is waiting"));
  }

  function view() {
    const { tree } = asking();
    const isBarred = !cards.reply.may_decide && !session.read_only;
    return h(
      "div.narrow",
      h("div.heading", h("h1", "Waiting for you")),
      isBarred && h("p.muted.scope", "You can only look, since this console's database role lacks approver access."),
      tree !== "" &&
        h(
          "p.muted.scope",
          "In the tree of ",
          h("a", { href: taskHref(tree) }, brief(tree, 80)),
          ". ",
          h("a", { href: href("") }, "Show all"),
        ),
      types(),
      h(
        "div.sieve",
        { role: "search" },
        search(),
        choice("kind", "Task kind", "Any kind"),
        choice("tenant", "Tenant", "Any tenant"),
        select("order", "Order", Object.entries(ORDERS))(),
      ),
      h("div.tally", h("p.muted", { role: "status" }, summary()), clearing()),
      cards.view(),
      nothing(),
      pager(),
    );
  }

  function title() {
    const { total } = cards.reply;
    return `${total ? `(${total}) ` : ""}Waiting for you`;
  }

  return { refresh: cards.refresh, view, title };
}
