// Where the user approves a held call.

import { act, confirmed } from "./actions.js";
import { send } from "./api.js";
import { h } from "./dom.js";
import { texts, time } from "./parts.js";

const EFFECT = "The same call may then run once, if it is made again within ten minutes.";

export function holdPart({ callId, name, explanation, parts, approvedUntil }) {
  if (approvedUntil) {
    return h("p.found",
      h("strong", "Approved."), " Ask the model to make the call again before ", time(approvedUntil), ".");
  }

  // The list can move under the pointer, so the question shows which call it is.
  async function approve() {
    const details = [h("p.words", explanation), texts(parts), h("p", EFFECT)];
    if (!(await confirmed(`Approve ${name}?`, details, "Approve once"))) return null;
    await send("POST", `calls/${encodeURIComponent(callId)}/approval`);
    return { text: `Approved ${name}. Ask the model to make the call again.` };
  }

  return h("div.actions",
    h("button.primary", { onclick: () => act(approve) }, "Approve…"), h("span.quiet", EFFECT));
}
