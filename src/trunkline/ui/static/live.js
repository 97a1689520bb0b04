// Keeps what is shown up to date, and says when it cannot.

import { SignedOut, Unreachable } from "./api.js";
import { h, show } from "./dom.js";

const NEWS_MS = 6000;
const REST_PER_WORK = 4; // A slow question is asked less often.

const feeds = new Set();
let isPaused = false;
let newsTimer;

/** Calls `draw` with what `load` gives, now and every few seconds, until `signal` aborts. */
export function follow(signal, seconds, load, draw) {
  let timer;
  let latest = 0;
  const feed = { refresh, trouble: null };

  async function refresh() {
    clearTimeout(timer);
    const [turn, began] = [++latest, performance.now()];
    const [{ value, reason }] = await Promise.allSettled([load()]);
    if (signal.aborted || turn !== latest) return;
    if (reason instanceof SignedOut) return dispatchEvent(new Event("signedout"));
    feed.trouble = reason;
    showTrouble();
    if (!reason) draw(value);
    // Another user could take over a port that was given up, so the token is not sent there unasked.
    if (reason instanceof Unreachable) return setPaused(true);
    timer = setTimeout(tick, Math.max(seconds * 1000, (performance.now() - began) * REST_PER_WORK));
  }

  function tick() {
    if (!isPaused && !document.hidden) refresh();
  }

  feeds.add(feed);
  signal.addEventListener("abort", () => {
    clearTimeout(timer);
    feeds.delete(feed);
    showTrouble();
  });
  refresh();
  return refresh;
}

/** Does what the user asked for, and tells them how it went. */
export async function act(request, success) {
  try {
    await request;
  } catch (error) {
    announce(error.message);
    return false;
  }
  announce(success);
  await refreshAll();
  return true;
}

function announce(text) {
  const news = document.getElementById("news");
  show(news, text);
  clearTimeout(newsTimer);
  newsTimer = setTimeout(() => show(news), NEWS_MS);
}

function showTrouble() {
  const messages = new Set([...feeds].map((it) => it.trouble?.message).filter(Boolean));
  show(document.getElementById("trouble"), [...messages].map((it) => h("p", it)));
}

const refreshAll = () => Promise.all([...feeds].map((it) => it.refresh()));

function setPaused(value) {
  isPaused = value;
  const button = document.getElementById("pause");
  button.textContent = isPaused ? "Resume updates" : "Pause updates";
  button.classList.toggle("primary", isPaused);
  if (!isPaused) refreshAll();
}

document.getElementById("pause").onclick = () => setPaused(!isPaused);
document.onvisibilitychange = () => document.hidden || isPaused || refreshAll();
