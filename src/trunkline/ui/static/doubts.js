// The calls that may or may not have run.

import { get } from "./api.js";
import { callFacts } from "./calls.js";
import { h, show } from "./dom.js";
import { findingForm } from "./finding.js";
import { follow } from "./live.js";
import { choices, empty, heading, outcome, pager, time } from "./parts.js";

const LISTS = { false: "To check", true: "Checked" };

export function doubts(signal, { checked = "false", before }) {
  const list = h("div");
  let shown = [];

  function draw({ items, older }) {
    shown = items.map((it) => it.callId);
    const none = checked === "true" ? "You have recorded no finding." : "Nothing is left to check.";
    show(list,
      h("div.stack", items.map((it) => card(it, moveOn))),
      !items.length && empty(none),
      pager("doubts", { checked, before }, older));
  }

  function moveOn(form) {
    const done = form.closest("article");
    if (!done.isConnected || shown.includes(done.key)) return;
    const next = done.nextElementSibling ?? done.previousElementSibling;
    (next?.querySelector("h2") ?? document.querySelector("h1")).focus();
    done.remove();
  }

  follow(signal, 2, () => get("calls", { standing: "in_doubt", has_finding: checked, before }), draw);
  return [
    heading("In doubt", "These calls may or may not have run. Check, and record what you find."),
    choices("doubts", "checked", checked, LISTS),
    list,
  ];
}

function card(call, afterFinding) {
  return h("article.card.body", { key: call.callId },
    h("div.title", h("h2.name", { tabindex: -1 }, call.name), outcome(call), time(call.startedAt)),
    h("p.words", h("strong", call.kind), `: ${call.detail}`),
    h("pre", call.preview),
    callFacts(call),
    findingForm(call, afterFinding));
}
