// Shows the view that the address names, once the user has signed in.

import { get, hasToken, keepToken } from "./api.js";
import { calls } from "./calls.js";
import { h, show } from "./dom.js";
import { doubts } from "./doubts.js";
import { follow, watch } from "./live.js";
import { field, heading } from "./parts.js";
import { roster } from "./roster.js";
import { servers } from "./servers.js";
import { sessions } from "./sessions.js";

const VIEWS = new Map(Object.entries({ doubts, servers, calls, roster, sessions }));
const MOST_VISITS = 20;

const main = document.querySelector("main");
// By entry of the history. Each keeps its elements, so that Back finds them as they were left.
const visits = new Map();
let current = {};
let count = "";

function enter(visit) {
  const focused = main.contains(document.activeElement) ? document.activeElement : null;
  Object.assign(current, { scroll: scrollY, focused });
  current = visit;
  main.replaceChildren(...visit.nodes);
  showTitle();
  // A filter that has just been applied keeps the focus.
  const target = visit.focused ?? document.getElementById(focused?.id) ?? main.querySelector("h1");
  target.focus({ preventScroll: true });
  scrollTo(0, visit.scroll ?? 0);
  watch(visit.feeds);
}

function showTitle() {
  document.title = `${count && `(${count}) `}${main.querySelector("h1").textContent} · Trunkline`;
  show(document.getElementById("count"), count || null);
}

function route() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    keepToken(token);
    history.replaceState(null, "", "#/doubts");
  }
  if (!hasToken()) return signIn(false);
  const [, wanted, query] = location.hash.match(/^#\/(\w+)\??(.*)/) ?? [];
  const name = VIEWS.has(wanted) ? wanted : "doubts";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  }
  if (!visits.has(history.state)) {
    history.replaceState(crypto.randomUUID(), "");
    visits.set(history.state, newVisit(VIEWS.get(name), Object.fromEntries(new URLSearchParams(query))));
    if (visits.size > MOST_VISITS) visits.delete(visits.keys().next().value);
  }
  enter(visits.get(history.state));
}

function newVisit(view, query) {
  const feeds = new Set();
  follow(feeds, 5, () => get("count"), (it) => {
    count = it.count ? `${it.count}${it.hasMore ? "+" : ""}` : "";
    showTitle();
  }, { whileHidden: true });
  return { feeds, nodes: view(feeds, query) };
}

function signIn(wasRefused) {
  function onsubmit(event) {
    event.preventDefault();
    keepToken(event.target.elements.token.value.trim());
    route();
  }
  const refusal = "That token was not accepted. A random one lasts only until trunkline ui is restarted.";
  const nodes = [
    heading("Sign in", "Open the address that trunkline ui printed, or give TRUNKLINE_OPERATOR_TOKEN."),
    h("form.filters", { onsubmit },
      field("Operator's token", h("input", { id: "token", type: "password", required: true })),
      h("button.primary", "Sign in")),
    h("p.bad", { role: "alert" }, wasRefused && refusal),
  ];
  count = "";
  enter({ feeds: new Set(), nodes });
  document.getElementById("token").focus();
}

history.scrollRestoration = "manual";
addEventListener("hashchange", route);
addEventListener("signedout", () => signIn(true));
route();
