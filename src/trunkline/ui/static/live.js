// Keeps what is shown up to date, and says when it cannot.

import { SignedOut, Unreachable, isBack } from "./api.js";
import { h, show } from "./dom.js";

const REST_PER_WORK = 4; // A slow question is asked less often.
const LOOK_AGAIN_MS = 1000;

let watched = new Set();
let isPaused = false;
let isLost = false;
let lookTimer;

/** Adds to `feeds` one that calls `draw` with what `load` gives, every few seconds while they are watched. */
export function follow(feeds, seconds, load, draw, { whileHidden = false } = {}) {
  let timer;
  let latest = 0;
  const feed = { refresh, trouble: null };

  async function refresh() {
    clearTimeout(timer);
    if (watched !== feeds) return;
    const [turn, began] = [++latest, performance.now()];
    const [{ value, reason }] = await Promise.allSettled([load()]);
    if (watched !== feeds || turn !== latest) return;
    if (isLost !== reason instanceof Unreachable) setLost(!isLost);
    if (reason instanceof SignedOut) return dispatchEvent(new Event("signedout"));
    feed.trouble = reason;
    showTrouble();
    if (!reason) draw(value);
    timer = setTimeout(tick, Math.max(seconds * 1000, (performance.now() - began) * REST_PER_WORK));
  }

  function tick() {
    if (!isPaused && !isLost && (whileHidden || !document.hidden)) refresh();
  }

  feeds.add(feed);
  return refresh;
}

/** Runs these feeds, in place of the last ones. */
export function watch(feeds) {
  watched = feeds;
  showTrouble();
  refreshAll();
}

export const refreshAll = () => Promise.all([...watched].map((it) => it.refresh()));

function showTrouble() {
  const messages = new Set([...watched].map((it) => it.trouble?.message).filter(Boolean));
  show(document.getElementById("trouble"), [...messages].map((it) => h("p", it)));
}

/** Another user could take over a port that was given up, so the token is not sent there unasked. */
function setLost(value) {
  isLost = value;
  showButton();
  clearTimeout(lookTimer);
  if (isLost) lookTimer = setTimeout(lookAgain, LOOK_AGAIN_MS);
}

async function lookAgain() {
  if (!(await isBack())) return setLost(isLost);
  setLost(false);
  if (!isPaused) refreshAll();
}

function showButton() {
  const button = document.getElementById("pause");
  button.textContent = isPaused || isLost ? "Resume updates" : "Pause updates";
  button.classList.toggle("primary", isPaused || isLost);
}

document.getElementById("pause").onclick = () => {
  isPaused = !(isPaused || isLost);
  showButton();
  if (!isPaused) refreshAll();
};
document.onvisibilitychange = () => document.hidden || isPaused || isLost || refreshAll();
