// Shows the view that the address names, once the user has signed in.

import { get, hasToken, keepToken } from "./api.js";
import { calls } from "./calls.js";
import { h, show } from "./dom.js";
import { doubts } from "./doubts.js";
import { follow } from "./live.js";
import { field, heading } from "./parts.js";
import { roster } from "./roster.js";
import { servers } from "./servers.js";
import { sessions } from "./sessions.js";

const VIEWS = new Map(Object.entries({ servers, calls, doubts, roster, sessions }));
let visit = new AbortController();

function enter(view) {
  visit.abort();
  visit = new AbortController();
  const main = document.querySelector("main");
  const focusedId = main.contains(document.activeElement) && document.activeElement.id;
  main.replaceChildren(...view(visit.signal));
  document.title = `${main.querySelector("h1").textContent} · Trunkline`;
  scrollTo(0, 0);
  // A filter that has just been applied keeps the focus.
  (document.getElementById(focusedId) ?? main.querySelector("h1")).focus();
}

function route() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    keepToken(token);
    history.replaceState(null, "", "#/servers");
  }
  if (!hasToken()) return signIn(false);
  const [, wanted, query] = location.hash.match(/^#\/(\w+)\??(.*)/) ?? [];
  const name = VIEWS.has(wanted) ? wanted : "servers";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  }
  enter((signal) => VIEWS.get(name)(signal, Object.fromEntries(new URLSearchParams(query))));
  follow(visit.signal, 5, () => get("doubts"), ({ count, hasMore }) => {
    show(document.getElementById("doubt-count"), count > 0 && `${count}${hasMore ? "+" : ""}`);
  });
}

function signIn(wasRefused) {
  function onsubmit(event) {
    event.preventDefault();
    keepToken(event.target.elements.token.value.trim());
    route();
  }
  enter(() => [
    heading("Sign in", "Open the address that trunkline ui printed, or give TRUNKLINE_OPERATOR_TOKEN."),
    h("form.filters", { onsubmit },
      field("Operator's token", h("input", { id: "token", type: "password", required: true })),
      h("button.primary", "Sign in")),
    h("p.bad", { role: "alert" }, wasRefused && "That token was not accepted."),
  ]);
  document.getElementById("token").focus();
}

addEventListener("hashchange", route);
addEventListener("signedout", () => signIn(true));
route();
