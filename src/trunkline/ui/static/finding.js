// What was found out about a call in doubt, and where the user records it.

import { act } from "./actions.js";
import { send } from "./api.js";
import { h } from "./dom.js";
import { FOUND, time } from "./parts.js";

const EFFECTS = {
  true: "The next repeat is told so, and does not run.",
  false: "A repeat will run, and the call's idempotency key is free again.",
};

export function findingWords({ by, ran, note, recordedAt }) {
  const words = {
    server: "The server's result came later, so it ran.",
    user: `You found that it ${FOUND[ran]}.`,
  }[by] ?? `An earlier release noted that it ${FOUND[ran]}. That counts only once you record it again.`;
  return h("div.found", h("p", h("strong", words), " ", time(recordedAt)), note && h("p.words", note));
}

/** The server's own finding cannot be changed. */
export const findingPart = (call, afterwards) =>
  [call.finding && findingWords(call.finding), call.finding?.by !== "server" && form(call, afterwards)];

function form({ callId, name, finding }, afterwards) {
  const path = `calls/${encodeURIComponent(callId)}/finding`;

  async function undo() {
    await (finding ? send("POST", `${path}/restore`, finding) : send("DELETE", path));
    return { text: finding ? `The finding on ${name} is back.` : `${name} is in doubt again.` };
  }

  async function change(element, request, text) {
    if (!(await act(() => request.then(() => ({ text, undo }))))) return;
    element.reset();
    afterwards(element);
  }

  function onsubmit(event) {
    event.preventDefault();
    const { ran, note } = event.target.elements;
    const request = send("PUT", path, { ran: ran.value === "true", note: note.value });
    change(event.target, request, `Recorded that ${name} ${FOUND[ran.value]}. ${EFFECTS[ran.value]}`);
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!event.repeat) event.target.form.requestSubmit();
  }

  const forget = ({ target }) => change(target.form, send("DELETE", path), `${name} is in doubt again.`);
  const answer = (ran) => h("p",
    h("label",
      h("input", { type: "radio", name: "ran", value: `${ran}`, required: true,
        checked: finding?.ran === ran }),
      `It ${FOUND[ran]}`),
    " ", h("span.quiet", EFFECTS[ran]));
  const note = h("textarea", { name: "note", rows: 1, maxlength: 2000, "aria-label": "Note",
    placeholder: "Note: how you know", onkeydown });
  note.append(finding?.note ?? ""); // Not spelled out, since it is sent back.
  return h("form.finding", { onsubmit },
    h("fieldset",
      h("legend", finding ? "Change what you found" : "Check its effects. What did you find?"),
      answer(true),
      answer(false),
      h("div.actions",
        note,
        h("button.primary", "Record"),
        finding && h("button", { type: "button", onclick: forget }, "Forget")),
      finding && h("p.quiet", "Forget puts the call in doubt again, so that a repeat needs your approval.")));
}
