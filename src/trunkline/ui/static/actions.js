// Does what the user asks for: once, after asking if it is grave, and with word of how it went.

import { h, show } from "./dom.js";
import { refreshAll } from "./live.js";

const NEWS_MS = 6000;

let newsTimer;
let wasButton = false;

/** `work` gives the news, as for `announce`, or null if the user thought better of it. */
export async function act(work) {
  try {
    const news = await work();
    if (!news) return false;
    announce(news);
  } catch (error) {
    announce({ text: error.message, isLasting: true });
    return false;
  }
  await refreshAll();
  return true;
}

/** `undo` is more work for `act`. */
function announce({ text, undo, isLasting = Boolean(undo) }) {
  const news = document.getElementById("news");
  const clear = () => show(news);
  show(news,
    h("span.words", text),
    undo && h("button", { key: "undo", onclick: () => (clear(), act(undo)) }, "Undo"),
    isLasting && h("button", { onclick: clear }, "Close"));
  clearTimeout(newsTimer);
  if (!isLasting) newsTimer = setTimeout(clear, NEWS_MS);
}

export function confirmed(question, details, verb) {
  const dialog = document.querySelector("dialog");
  dialog.replaceChildren(h("div.body",
    h("h2", { id: "question" }, question),
    details,
    h("div.actions",
      h("button.primary", { onclick: () => dialog.close("yes") }, verb),
      h("button", { onclick: () => dialog.close(), autofocus: true }, "Cancel"))));
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "yes");
  });
}

/** After a button's first click, something else may have moved under the pointer. */
function ignoreSecondClick(event) {
  if (event.detail <= 1) {
    wasButton = event.target.closest("button") !== null;
  } else if (wasButton) {
    event.preventDefault();
    event.stopPropagation();
  }
}

for (const type of ["mousedown", "click"]) addEventListener(type, ignoreSecondClick, { capture: true });
