// Draws Markdown, which the server has parsed and sanitised into texts and [tag, attributes, ...children].

import { h } from "./dom.js";
import { prose, text } from "./format.js";

const described = new WeakMap();

/** An entry's text. Its `markdown` is missing if the text is not Markdown, and null if the server gave up on it. */
export function written({ text: source, markdown }) {
  if (!markdown) {
    const excuse = markdown === null && h("small.muted", "Too long or intricate to format, so shown as written.");
    return [excuse, prose("p.typed", source ?? "")];
  }
  if (!described.has(markdown)) described.set(markdown, h("div.markdown", markdown.map(describe)));
  return described.get(markdown);
}

function describe(node) {
  if (typeof node === "string") return text(node);
  const [tag, attributes, ...nodes] = node;
  const children = nodes.map(describe);
  if (tag === "a") return link(attributes.href, children);
  if (tag === "table") return h("div.wide", { tabindex: 0 }, h("table", children));
  if (tag === "pre") return h("pre", { tabindex: 0 }, children);
  // The page has the first two levels.
  if (/^h\d$/.test(tag)) return h(`h${Math.min(Number(tag[1]) + 2, 6)}`, children);
  return h(tag, attributes, children);
}

/** Its words are the model's, so it also says where it leads, as this browser reads the address. */
function link(address, words) {
  const url = URL.canParse(address) && new URL(address);
  if (!url) return words;
  const place = url.host || url.pathname;
  const isPlain = words.length === 1 && [place, url.origin + url.pathname, url.origin].includes(words[0]);
  const attributes = { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer" };
  return h("a", attributes, words, !isPlain && h("bdi.place", ` (${place})`));
}
