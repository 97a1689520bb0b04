// The stored sessions, and one of them as a thread.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { findingWords } from "./finding.js";
import { follow } from "./live.js";
import { badge, diff, empty, facts, heading, link, outcome, pager, table, texts, time } from "./parts.js";

const SPEAKERS = { user: "You", agent: "Agent", plan: "Plan", notice: "Notice" };
const COLUMNS = ["Session", "Engine", "Folder", "Updated"];

export const sessions = (feeds, query) => (query.id ? thread : listing)(feeds, query);

const openness = (session) => session.open && badge("good", "open");

function listing(feeds, query) {
  const list = h("div");
  const row = (it) => h("tr", { key: it.sessionId },
    h("th", { scope: "row" },
      link("sessions", { id: it.sessionId }, it.title ?? "Untitled"), " ", openness(it)),
    h("td", it.engine),
    h("td", h("code", it.cwd)),
    h("td", time(it.updatedAt)));
  follow(feeds, 3, () => get("sessions", query), ({ items, older }) => {
    const card = h("div.card.sessions", table("Sessions", COLUMNS, items.map(row)));
    show(list, items.length ? card : empty("There are no sessions."), pager("sessions", query, older));
  });
  return [heading("Sessions", "The conversations that engines have had through a gateway."), list];
}

/** `at` names one block, which is shown whole and brought into view. */
function thread(feeds, query) {
  const { id, before, at } = query;
  const page = h("div.stack.thread", heading("Session"));
  let isFirst = true;
  follow(feeds, 2, () => get(`sessions/${encodeURIComponent(id)}`, { before, at }), (session) => {
    const block = (it) => {
      const rest = it.isCut && link("sessions", { id, at: it.place }, "Show all of it");
      return it.role === "call" ? call(it, rest) : words(it, rest);
    };
    show(page,
      heading(session.title ?? "Untitled", openness(session)),
      facts({
        Engine: session.engine, Folder: session.cwd, Updated: time(session.updatedAt),
        Ledger: link("calls", { session: id }, "its MCP calls"),
      }),
      pager("sessions", { id, before: session.before }, session.older),
      session.items.reverse().map(block));
    if (isFirst) page.querySelector("[aria-current]")?.scrollIntoView();
    isFirst = false;
  });
  return [page];
}

const marks = ({ place, isWanted }) => ({ key: place, "aria-current": isWanted && "true" });

function words(it, rest) {
  return h(`div.turn.${it.role}`, marks(it), h("h2", SPEAKERS[it.role]), h("p.words", it.text), rest);
}

function call(it, rest) {
  const edit = ({ title, lines }) => h("figure", h("figcaption", title), diff(lines));
  return h("details.card.row", { ...marks(it), open: it.isWanted },
    h("summary", h("span.name", it.name), h("code.preview", it.preview), outcome(it)),
    h("div.body",
      it.finding && findingWords(it.finding),
      it.edits.map(edit),
      texts(it.parts),
      rest,
      it.isRecorded && link("calls", { call_id: it.callId }, "Its record in the ledger")));
}
