// What the lists share: filters that live in the address, the read that follows them, and tables in pages.

import { amend, here, href } from "./address.js";
import { h, render } from "./dom.js";
import { brief } from "./format.js";
import { get } from "./server.js";

const PLACES = { cursor: null, page: null };
const TYPING_MS = 250;
/** A read may have been slow only because the database was away. */
const LONGEST_REST_MS = 20_000;

/** A read that may be slow, and so rests for twenty times as long as it took, unless it is asked something new. */
function resting(path, leastMs) {
  let rest = null;
  const reader = {
    reply: null,
    asked: null,
    async read(parameters = {}) {
      const asked = JSON.stringify(parameters);
      if (asked === reader.asked && rest && performance.now() < rest.until) return;
      const began = performance.now();
      const mine = { until: 0 };
      rest = mine;
      Object.assign(reader, { reply: await get(path, parameters), asked });
      mine.until = began + Math.max(leastMs, Math.min(20 * (performance.now() - began), LONGEST_REST_MS));
    },
    expire() {
      rest = null;
    },
  };
  return reader;
}

/** A read that the page does not wait for. `problem` says why the last one failed. */
export function aside(path, leastMs) {
  const reader = resting(path, leastMs);
  let busy = false;
  reader.refresh = async () => {
    if (busy) return;
    busy = true;
    reader.problem = await reader.read().catch((error) => error.message);
    busy = false;
    render();
  };
  return reader;
}

/** The list at `path`, and the fields that filter it. The server checks their values, and names those that are bad. */
export function listing(path, parameters, refreshNow, leastMs = 1000) {
  const reader = resting(path, leastMs);
  const choices = aside("ui/choices", 30_000);
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const asking = () => ({ ...Object.fromEntries(parameters), zone });
  const value = (name) => parameters.get(name) ?? "";
  let typing = null;

  function change(name, to, delayMs = 0) {
    amend(parameters, { ...PLACES, [name]: to });
    clearTimeout(typing);
    typing = setTimeout(refreshNow, delayMs);
  }

  function field(name, label, tag, attributes, ...children) {
    const problem = reader.reply.problems[name];
    const id = `filter-${name}`;
    const state = { id, name, "aria-invalid": problem && "true", "aria-describedby": problem && `${id}-problem` };
    return h(
      "div.filter",
      { key: name, "data-name": name },
      h("label", { for: id }, label),
      h(tag, { value: value(name), ...state, ...attributes }, children),
      problem && h("small.problem", { id: `${id}-problem`, role: "alert" }, brief(problem, 300)),
    );
  }

  function input(name, label, placeholder, suggestions) {
    const oninput = ({ target }) => change(name, target.value, TYPING_MS);
    const list = suggestions && `${name}-suggestions`;
    const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
    const options = suggestions?.map((each) => h("option", { key: each, value: each }));
    return [
      field(name, label, "input", { type: "search", placeholder, oninput, list, ...plain }),
      suggestions && h("datalist", { id: list }, options),
    ];
  }

  /** `options` are pairs of a value and its label. One that only the address has is shown too, so as to be undone. */
  function select(name, label, options) {
    const all = options.some(([each]) => each === value(name)) ? options : [...options, [value(name), value(name)]];
    const children = all.map(([each, words]) => h("option", { key: each, value: each }, brief(words, 60)));
    return field(name, label, "select", { onchange: ({ target }) => change(name, target.value) }, children);
  }

  /** A kind, a queue or a tenant. If there are too many to list, the most used are suggested and any can be typed. */
  function choice(name, label) {
    const { names = [], total = 0 } = choices.reply?.[name] ?? {};
    const all = names.map((each) => each.name);
    if (total > all.length || (choices.problem && !choices.reply)) {
      return input(name, label, total ? `Type one of ${total.toLocaleString()}` : "Any", all);
    }
    if (name === "tenant" && !total && !value(name)) return null;
    return select(name, label, [["", "Any"], ...all.map((each) => [each, each])]);
  }

  return {
    input,
    select,
    choice,
    get reply() {
      return reader.reply;
    },
    /** Whether a filter is bad, in which case nothing was looked for. */
    get isRefused() {
      return Object.keys(reader.reply.problems).some((name) => !(name in PLACES));
    },
    refresh: () => reader.read(asking()).then(() => void choices.refresh()),
    /** After a write. */
    readAgain() {
      reader.expire();
      refreshNow();
    },
    /** The address of this list with some filters changed, from its first page. */
    link: (changes) => href(here().path, { ...Object.fromEntries(parameters), ...PLACES, ...changes }),
    results: (...children) =>
      h(
        "div.results",
        { "aria-busy": String(reader.asked !== JSON.stringify(asking())) },
        Object.keys(PLACES).map((name) => reader.reply.problems[name] && h("p.problem", reader.reply.problems[name])),
        children,
      ),
  };
}

export function filters(...fields) {
  return h("div.filters", { role: "search" }, fields);
}

export function counted(count, noun) {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

/** A name in a table. The other columns may not squeeze a short one into two lines. */
export function shortName(name) {
  return h("span", { class: name.length <= 16 && "tight" }, brief(name, 30));
}

/** How the search and the time were read. */
export function understood({ labels, unknown, since }) {
  const terms = Object.entries(labels).map(([key, values]) => [
    ", with the label ",
    h("code", `${brief(key, 60)} = ${[...new Set(values.map((each) => brief(each, 60)))].join(" or ")}`),
  ]);
  if (!terms.length && !since && !unknown.length) return null;
  return [
    terms,
    since && `, since ${new Date(since).toLocaleString([], { dateStyle: "medium", timeStyle: "long" })}`,
    ".",
    unknown.map((term) => [" No task has the label ", h("code", brief(term, 100)), "."]),
    unknown.length > 0 && " So the search was taken as plain text.",
  ];
}

/** Each column is {label, cell(row), class}, or false. On a phone a row is a card, whose cells keep their labels. */
export function table(name, columns, rows, keyOf) {
  const shown = columns.filter(Boolean);
  const cell = (row, column) =>
    h("td", { class: column.class, "data-label": column.class !== "bare" && column.label }, column.cell(row));
  const heads = shown.map((column) => h("th", { scope: "col", class: column.class }, column.label));
  const lines = rows.map((row) =>
    h(
      "tr",
      { key: keyOf(row) },
      shown.map((column) => cell(row, column)),
    ),
  );
  return h("table.list", { "aria-label": name }, h("thead", h("tr", heads)), h("tbody", lines));
}

export function pager(list) {
  const { number, last } = list.reply.page;
  const to = (page, label) => h("a.button", { href: list.link({ page: page > 1 ? page : null }) }, label);
  return (
    last > 1 &&
    h(
      "p.paging",
      number > 1 && to(number - 1, "Previous"),
      h("span.muted", `Page ${number.toLocaleString()} of ${last.toLocaleString()}`),
      number < last && to(number + 1, "Next"),
    )
  );
}
