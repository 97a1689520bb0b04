// Where the user records whether a call ran.

import { send } from "./api.js";
import { h } from "./dom.js";
import { act } from "./live.js";
import { time } from "./parts.js";

export function findingForm({ callId, name, finding }, afterwards = () => {}) {
  const path = `calls/${encodeURIComponent(callId)}/finding`;

  async function submit(form, request, success) {
    if (!(await act(request, success))) return;
    form.reset();
    afterwards(form);
  }

  function onsubmit(event) {
    event.preventDefault();
    const { ran, note } = event.target.elements;
    const request = send("PUT", path, { ran: ran.value === "true", note: note.value });
    submit(event.target, request, `Recorded that ${name} ${ran.value === "true" ? "ran" : "did not run"}.`);
  }

  const onclick = ({ target }) => submit(target.form, send("DELETE", path), `${name} is in doubt again.`);
  const answer = (ran, text) => h("label",
    h("input", { type: "radio", name: "ran", value: `${ran}`, required: true,
      checked: finding?.ran === ran }),
    text);
  return h("form.finding", { onsubmit },
    h("fieldset",
      h("legend", finding ? ["What you found, at ", time(finding.recordedAt)] : "What did you find?"),
      answer(true, "It ran"),
      answer(false, "It did not run"),
      h("input", { name: "note", value: finding?.note, maxlength: 2000, "aria-label": "Note",
        placeholder: "Note: how you know", autocomplete: "off" }),
      h("button.primary", "Record"),
      finding && h("button", { type: "button", onclick }, "Forget")));
}
