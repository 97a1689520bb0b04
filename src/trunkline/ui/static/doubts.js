// The calls that wait for the user: those that are held, and those that may or may not have run.

import { get } from "./api.js";
import { callBody } from "./calls.js";
import { h, show } from "./dom.js";
import { follow } from "./live.js";
import { choices, empty, heading, outcome, pager, time } from "./parts.js";

const LISTS = { false: "To check", true: "Checked" };

export function doubts(feeds, { checked = "false", before }) {
  const holds = h("section.stack", { "aria-label": "Held" });
  const list = h("section", { "aria-label": "In doubt" });
  let shown = [];

  function draw({ held, items, older }) {
    shown = items.map((it) => it.callId);
    const none = checked === "true" ? "There is no finding yet." : "Nothing is left to check.";
    show(holds, held.length > 0 && h("h2.section", "Held"), held.map((it) => card(it)));
    show(list,
      h("div.stack", items.map((it) => card(it, moveOn))),
      !items.length && empty(none),
      pager("doubts", { checked, before }, older));
  }

  function moveOn(form) {
    const done = form.closest("article");
    if (!done.isConnected || shown.includes(done.key)) return;
    const next = done.nextElementSibling ?? done.previousElementSibling;
    (next?.querySelector("h3") ?? document.querySelector("h1")).focus();
    done.remove();
  }

  follow(feeds, 2, () => get("doubts", { has_finding: checked, before }), draw);
  return [
    heading("To decide", "A held call needs your approval. A call in doubt may or may not have run."),
    holds,
    h("div.section", h("h2", "In doubt"), choices("doubts", "checked", checked, LISTS)),
    list,
  ];
}

function card(call, afterFinding) {
  return h("article.card.body", { key: call.callId },
    h("div.title", h("h3.name", { tabindex: -1 }, call.name), outcome(call), time(call.startedAt)),
    callBody(call, afterFinding));
}
