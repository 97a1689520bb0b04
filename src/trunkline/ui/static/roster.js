// How the tools have changed.

import { act, confirmed } from "./actions.js";
import { get, send } from "./api.js";
import { h, show } from "./dom.js";
import { counted, number } from "./format.js";
import { follow } from "./live.js";
import { badge, diff, empty, heading, link, pager, time } from "./parts.js";

const TONES = { added: "good", removed: "bad", changed: "doubt" };

export function roster(feeds, query) {
  const [waiting, list] = [h("div"), h("div")];
  follow(feeds, 3, () => get("held-tools"), ({ items, count }) => {
    show(waiting, count > 0 && [
      h("div.section", h("h2", "Held until you accept them")),
      h("div.stack", items.map(held)),
      count > items.length && empty(`And ${counted(count - items.length, "more tool")}.`),
      h("div.section", h("h2", "What clients were told")),
    ]);
  });
  follow(feeds, 3, () => get("roster-changes", query), ({ items, older }) => {
    show(list,
      h("div.stack", items.map(card)),
      !items.length && empty("No tool has changed while a gateway was running."),
      pager("roster", query, older));
  });
  const purpose = "Tools that came, went or changed while a client was using them.";
  return [heading("Roster changes", purpose), waiting, list];
}

function held({ server, name, digest, client, change, at, diff: lines }) {
  const difference = () => (lines.length ? diff(lines) : h("p", "The difference lies in a secret."));

  // The list can move under the pointer, so the question shows the change again.
  async function accept() {
    if (!(await confirmed(`Accept ${name} of ${server}?`, difference(), "Accept"))) return null;
    await send("POST", "held-tools/acceptance", { server, digest });
    return { text: `Accepted ${name}.` };
  }

  return h("article.card", { key: `${server} ${digest}` },
    h("div.head.title",
      h("h3.name", name),
      badge(TONES[change], change),
      h("span.quiet", `on ${server}`, client && `, for the client ${client}`),
      time(at)),
    h("div.body",
      difference(),
      h("div.actions", h("button.primary", { onclick: () => act(accept) }, "Accept…"))));
}

function card({ place, gateway, sessionId, at, counts, tools }) {
  const changes = Object.entries(counts).filter(([, count]) => count);
  const unlisted = changes.reduce((sum, [, count]) => sum + count, 0) - tools.length;
  return h("article.card", { key: place },
    h("div.head.title",
      h("h2", changes.map(([change, count]) => `${number(count)} ${change}`).join(", ")),
      h("span.quiet", gateway),
      sessionId && link("sessions", { id: sessionId }, "its session"),
      time(at)),
    tools.map(tool),
    unlisted > 0 && empty(`And ${counted(unlisted, "more tool")}.`));
}

function tool({ name, change, diff: lines }) {
  return h("details.row.tool", { open: change === "changed" },
    h("summary", badge(TONES[change], change), h("span.name", name)),
    h("div.body", lines.length ? diff(lines) : "The difference was too large to keep, or lay in a secret."));
}
