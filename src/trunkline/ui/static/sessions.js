// The stored sessions, and one of them as a thread.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { follow } from "./live.js";
import { badge, diff, empty, facts, heading, link, outcome, pager, table, texts, time } from "./parts.js";

const SPEAKERS = { user: "You", agent: "Agent", plan: "Plan", notice: "Notice" };
const COLUMNS = ["Session", "Engine", "Folder", "Updated"];

export const sessions = (signal, query) => (query.id ? thread : listing)(signal, query);

const openness = (session) => session.open && badge("good", "open");

function listing(signal, query) {
  const list = h("div");
  const row = (it) => h("tr", { key: it.sessionId },
    h("th", { scope: "row" },
      link("sessions", { id: it.sessionId }, it.title ?? "Untitled"), " ", openness(it)),
    h("td", it.engine),
    h("td", h("code", it.cwd)),
    h("td", time(it.updatedAt)));
  follow(signal, 3, () => get("sessions", query), ({ items, older }) => {
    const card = h("div.card.sessions", table("Sessions", COLUMNS, items.map(row)));
    show(list, items.length ? card : empty("There are no sessions."), pager("sessions", query, older));
  });
  return [heading("Sessions", "The conversations that engines have had through a gateway."), list];
}

function thread(signal, query) {
  const { id, before } = query;
  const page = h("div.stack.thread", heading("Session"));
  follow(signal, 2, () => get(`sessions/${encodeURIComponent(id)}`, { before }), (session) => {
    show(page,
      heading(session.title ?? "Untitled", openness(session)),
      facts({
        Engine: session.engine, Folder: session.cwd, Updated: time(session.updatedAt),
        Ledger: link("calls", { session: id }, "its MCP calls"),
      }),
      pager("sessions", query, session.older),
      session.items.reverse().map((it) => (it.role === "call" ? call(it) : words(it))));
  });
  return [page];
}

function words({ place, role, text }) {
  return h(`div.turn.${role}`, { key: place }, h("h2", SPEAKERS[role]), h("p.words", text));
}

function call(it) {
  return h("details.card.row", { key: it.place },
    h("summary", h("span.name", it.name), h("code.preview", it.preview), outcome(it)),
    h("div.body",
      texts(it.parts),
      it.edits.map((edit) => h("figure", h("figcaption", edit.path), diff(edit.diff)))));
}
