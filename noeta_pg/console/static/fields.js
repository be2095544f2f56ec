// What the cards' forms share.

import { h } from "./dom.js";
import { block, prose } from "./format.js";
import { parse } from "./server.js";

const MOST_ROWS = 50;

export function isObject(value) {
  return value != null && Object.getPrototypeOf(value) === Object.prototype;
}

/** A row for each of an object's fields. Any other value is one row. */
export function rowsOf(label, value) {
  if (value == null) return [];
  const hasFields = isObject(value) && Object.keys(value).length <= MOST_ROWS;
  return (hasFields ? Object.entries(value) : [[label, value]]).map(([key, each]) => [prose("span", key), block(each)]);
}

/** A box for free text, in which Enter adds a line. */
export function lines(label, attributes, most = 8) {
  const rows = Math.min(attributes.value.split("\n").length, most);
  return h("textarea", { rows, placeholder: label, "aria-label": label, ...attributes });
}

/** JSON as it is typed, on a phone too, whose keyboard curls its quotes. */
export function parseTyped(typed) {
  try {
    return parse(typed);
  } catch {
    return parse(typed.replace(/[\u201c\u201d\u201e]/g, '"'));
  }
}

/** For a box that takes nothing but JSON. `subject` is such as "the answer is". */
export function jsonIn(typed, subject) {
  try {
    return parseTyped(typed);
  } catch (error) {
    throw new Error(`Nothing was sent, since ${subject} not valid JSON: ${error.message}`);
  }
}
