// The tenants, and what they and each model have cost.

import { href } from "./address.js";
import { h } from "./dom.js";
import { brief, empty, text } from "./format.js";
import { counted, filters, listing, pager, table } from "./listing.js";

const PERIODS = Object.entries({
  today: "Today",
  yesterday: "Yesterday",
  "7-days": "The last 7 days",
  "30-days": "The last 30 days",
  "": "This month",
  "last-month": "Last month",
  all: "All time",
});

export function tenantsPage(parameters, refreshNow) {
  const list = listing("ui/tenants", parameters, refreshNow, 5000);

  function byTenant({ tenants, page }) {
    const linked = (label, path, key) => ({
      label,
      class: "number",
      cell({ tenant, [key]: count }) {
        if (tenant === null || !count) return number(count);
        const attributes = { href: href(path, { tenant }), "aria-label": `${label} of ${text(tenant)}: ${count}` };
        return h("a", attributes, number(count));
      },
    });
    const name = ({ tenant }) =>
      tenant === null
        ? h("span.muted", "No tenant")
        : h("a.subject", { href: list.link({ tenant }) }, brief(tenant, 60));
    const columns = [
      { label: "Tenant", class: "bare", cell: name },
      { label: "Cost", class: "number", cell: cost },
      { label: "Tokens", class: "number", cell: (row) => number(row.tokens) },
      linked("Tasks", "tasks", "tasks"),
      linked("Waiting requests", "", "requests"),
      linked("Schedules", "schedules", "schedules"),
    ];
    return [
      h(
        "div.tally",
        h("h2", "By tenant"),
        h("small.muted", "Tasks, requests and schedules are counted as they are now."),
      ),
      page.total ? table("By tenant", columns, tenants, (row) => row.tenant ?? "") : h("p.muted", "No tenant matches."),
      pager(list),
    ];
  }

  function found() {
    if (list.isRefused) return empty("Correct the filter above");
    const { total, cut_at } = list.reply;
    const tokens = `${number(total.tokens)} tokens`;
    return [
      h(
        "section.card.spent",
        { "aria-label": "Total" },
        h("p", h("strong", cost(total)), h("span.muted", `${tokens}. Days are in UTC, and amounts in US dollars.`)),
        cut_at &&
          h(
            "p.problem",
            `This period has too many calls to read. Each tenant's cost and tokens are complete, but the rest covers only the ${counted(total.calls, "call")} since ${new Date(cut_at).toLocaleString()}. Choose a tenant or a shorter period.`,
          ),
      ),
      byModel(list.reply),
      byTenant(list.reply),
      h(
        "p.muted.small-print",
        "A tenant's cost and tokens are running totals, which outlast its tasks. Models and unknown prices are read from the logs, and so leave out tasks that were deleted. A tenant with no task or schedule left is listed only if the address names it.",
      ),
    ];
  }

  return {
    title: () => "Tenants and cost",
    refresh: list.refresh,
    view: () => [
      h("div.heading", h("h1", "Tenants and cost")),
      filters(list.select("period", "Period", PERIODS), list.choice("tenant", "Tenant")),
      list.results(found()),
    ],
  };
}

function byModel({ models, model_count }) {
  const name = ({ model }) => (model === null ? h("span.muted", "Not named") : h("span.subject", brief(model, 80)));
  const columns = [
    { label: "Model", class: "bare", cell: name },
    { label: "Cost", class: "number", cell: cost },
    { label: "Calls", class: "number", cell: (row) => number(row.calls) },
    { label: "Tokens in", class: "number", cell: (row) => number(row.input_tokens) },
    { label: "Tokens out", class: "number", cell: (row) => number(row.output_tokens) },
  ];
  const left = model_count - models.length;
  return [
    h(
      "div.tally",
      h("h2", "By model"),
      left > 0 && h("small.muted", `Left out: the ${counted(left, "cheapest model")}.`),
    ),
    models.length
      ? table("By model", columns, models, (row) => JSON.stringify(row.model))
      : h("p.muted", "The logs have no model call in this period."),
  ];
}

/** A number too long for JavaScript comes with its digits. */
function number(value) {
  return BigInt(value.rawJSON ?? value).toLocaleString();
}

/** `cost` is decimal text. No digit is dropped, since many calls cost less than a cent. */
function cost({ cost, unpriced }) {
  const unknown = unpriced > 0 && `${counted(unpriced, "call")} of unknown price`;
  if (unknown && !Number(cost)) return ["Unknown", h("small.unpriced", unknown)];
  const [whole, fraction = ""] = cost.split(".");
  const dollars = `$${BigInt(whole).toLocaleString("en-US")}.${fraction.slice(0, 2).padEnd(2, "0")}`;
  return [h("span", dollars, h("span.muted", fraction.slice(2))), unknown && h("small.unpriced", `and ${unknown}`)];
}
