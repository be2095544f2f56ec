// A page of cards, one for each open request and stopped task.
//
// A card that has been settled keeps its place and size, and new ones go below, if there is room. Otherwise another
// request's Allow could slide under the pointer just as someone clicks.

import { href } from "./address.js";
import { card, keyOf } from "./card.js";
import { h } from "./dom.js";
import { get } from "./server.js";

const IN_A_TREE = 10;

/** `asking()` returns the parameters of the read. When they change, the cards are dealt afresh. */
export function deck(asking, limit) {
  let cards = new Map();
  let asked = null;
  let wantsClearing = false;
  const state = {
    reply: null,
    refresh,
    view: () =>
      h(
        "div.cards",
        all().map((each) => each.view(state.reply.may_decide)),
      ),
    open: () => all().filter((each) => !each.isSettled()).length,
    settled: () => cards.size - state.open(),
    /** How many are not shown that would be, if the page were read afresh. */
    unseen: () => state.reply.cards.filter((entry) => !cards.has(keyOf(entry))).length,
    /** Where the next page begins, if there is one. */
    next() {
      const end = all()
        .map(({ place }) => place)
        .sort()
        .at(-1);
      return cards.size >= limit && state.reply.last > end ? end : null;
    },
    /** It takes effect at the next refresh, all at once. */
    clear() {
      wantsClearing = true;
    },
  };
  const all = () => [...cards.values()];

  async function refresh() {
    const parameters = { ...asking(), limit };
    const isAfresh = wantsClearing || JSON.stringify(parameters) !== asked;
    const reply = await get("ui/attention", parameters);
    const listed = new Map(reply.cards.map((entry) => [keyOf(entry), entry]));
    const kept = new Map(isAfresh ? [] : cards);
    const coming = [...listed].filter(([key]) => !kept.has(key)).slice(0, limit - kept.size);
    const come = await Promise.all(coming.map(async ([key, entry]) => [key, cards.get(key) ?? (await card(entry))]));
    cards = new Map([...kept, ...come.filter(([, each]) => each)]);
    asked = JSON.stringify(parameters);
    if (isAfresh) wantsClearing = false;
    state.reply = reply;
    // One that is not listed may only have been pushed off the list by another.
    await Promise.all([...cards].map(([key, each]) => each.update(listed.get(key))));
  }

  return state;
}

/** The cards of a task and its descendants, for its own page. */
export function attention(tree) {
  const cards = deck(() => ({ tree }), IN_A_TREE);

  function clear() {
    cards.clear();
    return cards.refresh().catch(() => {}); // The page's own refresh reports the trouble.
  }

  function view() {
    const { total } = cards.reply;
    const all = h("a", { href: href("", { tree }) }, `See all ${total.toLocaleString()} that wait in this tree`);
    const clearing = h("button", { onclick: clear }, "Clear what is settled");
    const more = [total > cards.open() && all, cards.settled() > 0 && clearing];
    return h("div", cards.view(), more.some(Boolean) && h("p.deck-end", more));
  }

  return { refresh: cards.refresh, view };
}
