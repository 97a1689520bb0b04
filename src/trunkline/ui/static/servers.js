// Each running gateway's servers, and each server's chart.

import { get, send } from "./api.js";
import { act, confirmed } from "./actions.js";
import { chart } from "./chart.js";
import { h, show } from "./dom.js";
import { counted, number } from "./format.js";
import { follow } from "./live.js";
import { badge, choices, empty, facts, heading, link, table, time } from "./parts.js";

const TONES = { ready: "good", starting: "busy", restarting: "doubt", failed: "bad" };
const SPANS = { hour: "Hour", day: "Day", week: "Week", month: "30 days" };
const LEGEND = { median: "median", p95: "95th percentile", errors: "tool error", failed: "failed",
  inDoubt: "may have run" };

export function servers(feeds, { span = "hour" }) {
  const [running, charts] = [h("div.stack"), h("div.charts")];
  follow(feeds, 2, () => get("gateways"), ({ gateways }) => {
    const none = empty("No gateway is running. One appears here when an editor, or you, start it.");
    show(running, gateways.length ? gateways.map(gateway) : none);
  });
  follow(feeds, 5, () => get("charts", { span }), (period) => {
    const none = empty("No server was called in this period.");
    show(charts, period.servers.length ? period.servers.map((it) => chart(it, period)) : none);
  });
  return [
    heading("Servers", "Every gateway that you are running, including those that an editor started."),
    running,
    h("div.section", h("h2", "Latency and failures"), choices("servers", "span", span, SPANS)),
    h("p.legend", Object.entries(LEGEND).map(([name, text]) => h(`span.${name}`, text))),
    charts,
  ];
}

const silent = ({ pid, error }) => h("p.card.warning", { key: pid }, error);

function gateway(status) {
  if (status.error) return silent(status);
  const { pid, front, engine, url, cwd, configError } = status;
  const session = (it) => link("sessions", { id: it.sessionId }, it.title ?? "Untitled");
  const columns = ["Server", "State", "Tools", "In flight", "Starts", h("span.unseen", "Action")];
  const rows = status.servers.map((it, n, all) => {
    const copy = n - all.findIndex((other) => other.server === it.server);
    return serverRows(pid, it, `${it.server} ${copy}`);
  });
  return h("section.card.gateway", { key: pid },
    h("div.head",
      h("h2", `trunkline ${front}`),
      facts({
        Process: pid, Engine: engine, Address: url, Folder: cwd, Since: time(status.startedAt),
        Sessions: status.sessions.length > 0 && status.sessions.map((it, n) => [n > 0 && ", ", session(it)]),
      })),
    configError && h("p.warning", `Part of the config is not in use: ${configError}`),
    rows.length ? table(`Servers of process ${pid}`, columns, rows) : empty("It has started no server yet."));
}

function serverRows(pid, { server, state, kind, detail, tools, callsInFlight, starts }, key) {
  const onclick = () => act(() => restart(pid, server));
  const row = h("tr", { key },
    h("th", { scope: "row" }, link("calls", { server }, server)),
    h("td", badge(TONES[state] ?? "quiet", state)),
    [tools, callsInFlight, starts].map((it) => h("td", number(it))),
    h("td", h("button", { onclick, "aria-label": `Restart ${server}` }, "Restart")));
  return [row, detail && h("tr.cause", h("td.words", { colspan: 6 }, kind && `${kind}: `, detail))];
}

async function restart(pid, server) {
  let answer = await send("POST", "restart", { pid, server });
  if (answer.callsInFlight) {
    const warning = `It has ${counted(answer.callsInFlight, "call")} in flight. ` +
      "A call that a restart cuts off may or may not have run.";
    if (!(await confirmed(`Restart ${server}?`, h("p", warning), "Restart anyway"))) return null;
    answer = await send("POST", "restart", { pid, server, cutsCalls: true });
  }
  const stale = answer.configError ? ` Part of the config is not in use: ${answer.configError}` : "";
  return { text: `Restarting ${server}.${stale}`, isLasting: Boolean(stale) };
}
