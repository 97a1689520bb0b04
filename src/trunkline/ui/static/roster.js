// How the tools have changed.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { counted, number } from "./format.js";
import { follow } from "./live.js";
import { badge, diff, empty, heading, pager, time } from "./parts.js";

const TONES = { added: "good", removed: "bad", changed: "doubt" };

export function roster(signal, query) {
  const list = h("div");
  follow(signal, 3, () => get("roster-changes", query), ({ items, older }) => {
    show(list,
      h("div.stack", items.map(card)),
      !items.length && empty("No tool has changed while a gateway was running."),
      pager("roster", query, older));
  });
  return [heading("Roster changes", "Tools that came, went or changed while a client was using them."), list];
}

function card({ place, source, at, counts, tools }) {
  const changes = Object.entries(counts).filter(([, count]) => count);
  const unlisted = changes.reduce((sum, [, count]) => sum + count, 0) - tools.length;
  return h("article.card", { key: place },
    h("div.head.title",
      h("h2", changes.map(([change, count]) => `${number(count)} ${change}`).join(", ")),
      h("code.quiet", source),
      time(at)),
    tools.map(tool),
    unlisted > 0 && empty(`And ${counted(unlisted, "more tool")}.`));
}

function tool({ name, change, diff: text }) {
  return h("details.row.tool", { open: change === "changed" },
    h("summary", badge(TONES[change], change), h("span.name", name)),
    h("div.body", text ? diff(text) : "The difference was too large to keep, or lay in a secret."));
}
