// One server's latency and failures, as bars and as a table.

import { h } from "./dom.js";
import { counted, duration, number, toMinute } from "./format.js";
import { facts, link, table } from "./parts.js";

const HEIGHT = 100;
const LEAST_HEIGHT = 6; // One failure among thousands of calls must still show.
const TROUBLES = ["inDoubt", "failed", "errors"];
const COLUMNS = ["From", "Calls", "Median", "95th", "Tool errors", "Failed", "May have run"];

const latencyOf = (it) => `median ${duration(it.medianMs)}, 95th percentile ${duration(it.p95Ms)}`;
const troubleOf = (it) =>
  `${counted(it.calls, "call")}: ${counted(it.errors, "tool error")}, ${number(it.failed)} failed, ` +
  `${number(it.inDoubt)} may have run`;

export function chart(whole, { startMs, barMs }) {
  const { server } = whole;
  const bars = whole.bars.map((it, n) => ({ ...it, from: toMinute(startMs + n * barMs) }));
  const slowest = Math.max(...bars.map((it) => it.p95Ms));
  const busiest = Math.max(...bars.map((it) => it.calls));
  const bad = (count) => h(count ? "span.bad" : "span", number(count));
  return h("section.card.chart", { key: server },
    h("h3", link("calls", { server }, server)),
    facts({
      Calls: number(whole.calls), Median: duration(whole.medianMs), "95th": duration(whole.p95Ms),
      Failures: bad(whole.failed + whole.inDoubt),
    }),
    h("p.axis", h("span", "Latency"), h("span", `up to ${duration(slowest)}`)),
    plot(whole, bars, latencyOf, (it) => [["p95", it.p95Ms / slowest], ["median", it.medianMs / slowest]]),
    h("p.axis", h("span", "Calls"), h("span", `up to ${number(busiest)} in ${duration(barMs)}`)),
    plot(whole, bars, troubleOf, (it) => stacked(it, busiest)),
    h("p.axis", h("span", bars[0].from), h("span", "now")),
    h("details",
      h("summary", "As a table"),
      h("div.scrolls", { tabindex: 0 },
        table(`Figures for ${server}`, COLUMNS, bars.filter((it) => it.calls).reverse().map(row)))));
}

/** The layers of a bar, tallest first, as shares of the full height. */
function stacked(bar, busiest) {
  let top = 0;
  const layers = TROUBLES.filter((name) => bar[name]).map((name) => {
    top += Math.max(bar[name] / busiest, LEAST_HEIGHT / HEIGHT);
    return [name, top];
  });
  return [["calls", bar.calls / busiest], ...layers.reverse()];
}

function plot(whole, bars, describe, layersOf) {
  const layer = (x, [name, share]) => {
    const height = Math.min(HEIGHT, Math.max(share * HEIGHT, 2));
    return h(`rect.${name}`, { x: x + 0.1, width: 0.8, y: HEIGHT - height, height });
  };
  const bar = (it, x) => h("g",
    h("title", `${it.from}: ${describe(it)}`),
    h("rect.column", { x, width: 1, height: HEIGHT }),
    layersOf(it).filter(([, share]) => share > 0).map((each) => layer(x, each)));
  const frame = { viewBox: `0 0 ${bars.length} ${HEIGHT}`, preserveAspectRatio: "none" };
  return h("svg", { ...frame, role: "img", "aria-label": `${whole.server}: ${describe(whole)}` },
    bars.map((it, x) => it.calls > 0 && bar(it, x)));
}

function row(it) {
  const latencies = [it.medianMs, it.p95Ms].map(duration);
  const cells = [number(it.calls), ...latencies, ...[it.errors, it.failed, it.inDoubt].map(number)];
  return h("tr", h("th", { scope: "row" }, it.from), cells.map((cell) => h("td", cell)));
}
