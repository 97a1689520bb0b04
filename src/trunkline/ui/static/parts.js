// The pieces that several views share.

import { withQuery } from "./api.js";
import { h } from "./dom.js";
import { toSecond } from "./format.js";

export const STANDINGS = {
  running: ["busy", "running"],
  ok: ["good", "ran"],
  error: ["bad", "tool error"],
  failed: ["bad", "failed"],
  in_doubt: ["doubt", "may have run"],
  refused: ["quiet", "refused"],
  input_required: ["busy", "asked for input"],
};

export const FOUND = { true: "ran", false: "did not run" };
const LINES = { " ": "same", "-": "removed", "+": "added", "~": "reworded", "@": "gap" };

export const address = (view, query = {}) => withQuery(`#/${view}`, query);
export const link = (view, query, ...text) => h("a", { href: address(view, query) }, text);
export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const field = (label, control) => h("label.field", h("span", label), control);
export const empty = (...text) => h("p.empty", text);
export const time = (when) => h("time", { datetime: when, title: when }, toSecond(when));
export const heading = (title, purpose) => h("hgroup", h("h1", { tabindex: -1 }, title), h("p", purpose));

export function outcome({ standing, delivered, finding, hold }) {
  if (hold) return hold === "waiting" ? badge("doubt", "held") : badge("busy", "approved");
  if (finding) return badge("quiet", `${finding.by ? "found" : "noted"}: ${FOUND[finding.ran]}`);
  const [tone, text] = STANDINGS[standing];
  return badge(tone, delivered === "no" ? "did not run" : text);
}

/** Links that set the query's `name`, given as texts by value. */
export function choices(view, name, current, texts) {
  const choice = ([value, text]) => {
    const href = address(view, { [name]: value });
    return h("a", { id: `${name}-${value}`, href, "aria-current": value === current && "true" }, text);
  };
  return h("div.choices", Object.entries(texts).map(choice));
}

export function pager(view, query, older) {
  return h("div.pager",
    query.before && link(view, { ...query, before: null }, "← Newest"),
    older && h("a.older", { href: address(view, { ...query, before: older }) }, "Older →"));
}

/** Terms and their values. One without a value is left out. */
export function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value);
  return h("dl.facts", given.map(([term, value]) => h("div", h("dt", term), h("dd", value))));
}

export function texts(byTitle) {
  const text = ([title, it]) => h("figure", h("figcaption", title), h("pre", { tabindex: 0 }, it));
  return h("div.texts", Object.entries(byTitle).map(text));
}

/** diffs.py describes the lines. */
export function diff(lines) {
  const piece = ([sign, text]) => (sign === " " ? text : h(sign === "+" ? "ins" : "del", text));
  const line = ({ sign, number, pieces }) => h(`div.${LINES[sign]}`,
    h(number ? "span.gutter.numbered" : "span.gutter", number, " ", sign === "@" ? "⋯" : sign),
    h("span", pieces.map(piece)));
  return h("pre.diff", { tabindex: 0 }, lines.map(line));
}

export function table(caption, columns, rows) {
  return h("table", { "aria-label": caption },
    h("thead", h("tr", columns.map((it) => h("th", { scope: "col" }, it)))),
    h("tbody", rows));
}
