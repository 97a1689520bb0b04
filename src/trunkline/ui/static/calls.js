// The timeline of calls.

import { get } from "./api.js";
import { h, show } from "./dom.js";
import { findingPart } from "./finding.js";
import { duration } from "./format.js";
import { holdPart } from "./hold.js";
import { follow } from "./live.js";
import {
  STANDINGS, address, empty, facts, field, heading, link, outcome, pager, texts, time,
} from "./parts.js";

const FULL_BAR_MS = 60_000;
const TITLES = ["Started", "Tool", "Arguments or cause", "Took", "Outcome"];

const stageOf = ({ standing, finding }) => `${standing} ${finding?.recordedAt}`;

export function calls(feeds, query) {
  const [list, purpose] = [h("div"), h("span")];
  const opened = new Map(); // By call id: its details, or null until they come.
  let shown = [];
  let top; // The place of the first call, while any is open.

  async function load() {
    // New calls would push away the one that is being read.
    const page = await get("calls", opened.size ? { ...query, before: top + 1 } : query);
    for (const id of opened.keys()) {
      const call = page.items.find((it) => it.callId === id);
      if (!call) opened.delete(id);
      else if (opened.get(id)?.stage !== stageOf(call)) {
        const details = await get(`calls/${encodeURIComponent(id)}`);
        if (opened.has(id)) opened.set(id, { ...details, stage: stageOf(call) });
      }
    }
    return page;
  }

  function row(call) {
    function ontoggle({ target }) {
      if (target.open) opened.set(call.callId, null);
      else opened.delete(call.callId);
      top = shown.includes(call.place) ? shown[0] : call.place;
      refresh();
    }
    const details = opened.get(call.callId);
    const open = call.callId === query.call_id;
    return h("details.row", { key: call.callId, open, ontoggle },
      summary(call), details && h("div.body", callBody({ ...details, ...call })));
  }

  const refresh = follow(feeds, 1, load, ({ items, older }) => {
    shown = items.map((it) => it.place);
    show(purpose, opened.size ? "Close the open calls to see newer ones." : "Every MCP call, newest first.");
    const none = Object.keys(query).length ? "No call matches." : "No tool has been called yet.";
    show(list,
      h("div.card.timeline",
        h("div.titles", { "aria-hidden": "true" }, TITLES.map((it) => h("span", it))),
        h("div", items.map(row)),
        !items.length && empty(none)),
      pager("calls", query, older));
  });
  return [heading("Calls", purpose), filters(feeds, query), list];
}

function filters(feeds, query) {
  function onsubmit(event) {
    event.preventDefault();
    location.hash = address("calls", Object.fromEntries(new FormData(event.target)));
    event.target.reset(); // Back leads to this form, which must then say what its list shows.
  }
  const suggestions = h("div", { hidden: true });
  follow(feeds, 30, () => get("suggestions"), (byName) => {
    const list = ([name, labels]) =>
      h("datalist", { id: `${name}s` }, labels.map(([value, label]) => h("option", { value, label })));
    show(suggestions, Object.entries(byName).map(list));
  });
  const input = (name) => h("input",
    { id: name, name, value: query[name], list: `${name}s`, placeholder: "any", autocomplete: "off" });
  const option = ([value, [, text]]) => h("option", { value, selected: value === query.standing }, text);
  return h("form.filters", { onsubmit, role: "search" },
    field("Server", input("server")),
    field("Tool", input("tool")),
    field("Session", input("session")),
    field("Outcome", h("select", { id: "standing", name: "standing" },
      h("option", { value: "" }, "any"), Object.entries(STANDINGS).map(option))),
    h("button", { id: "filter" }, "Filter"),
    Object.keys(query).length > 0 && link("calls", {}, "Clear"),
    suggestions);
}

function summary(call) {
  const age = Math.max(0, Date.now() - new Date(call.startedAt));
  const ms = call.standing === "running" ? age : call.durationMs;
  const share = Math.min(1, Math.log1p(ms ?? 0) / Math.log1p(FULL_BAR_MS));
  return h("summary",
    time(call.startedAt),
    h("span.name", call.name),
    h("code.preview", call.kind ? `${call.kind}: ${call.detail}` : call.preview),
    h("span.took", duration(ms),
      h("svg", { "aria-hidden": "true" }, h("rect", { width: `${share * 100}%`, height: "100%" }))),
    outcome(call));
}

/** All that is known of a call, and what the user can do about it. `afterwards` gets a finding's form. */
export function callBody(call, afterwards = () => {}) {
  return [
    call.explanation && h("p.words", call.explanation),
    callFacts(call),
    texts(call.parts),
    call.standing === "in_doubt" && findingPart(call, afterwards),
    call.hold && holdPart(call),
  ];
}

function callFacts({ callId, server, tool, client, session, gate, held, delivered, repeats }) {
  return facts({
    Server: link("calls", { server }, server),
    Tool: link("calls", { server, tool }, tool),
    Client: client,
    Session: session && link("sessions", { id: session, at: callId }, session.slice(0, 8)),
    Gate: !held && gate && `${gate.disposition} (${gate.settlement})`,
    Delivered: delivered,
    Call: link("calls", { call_id: callId }, callId),
    Repeats: repeats && link("calls", { call_id: repeats }, repeats),
  });
}
