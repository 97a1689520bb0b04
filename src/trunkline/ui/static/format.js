// Numbers and times, in the user's locale.

const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const DAY = { month: "short", day: "numeric" };
const UNITS = [[3_600_000, "h"], [60_000, "min"], [1000, "s"]];
const formats = (options) => [options, { ...DAY, ...options }].map((it) => new Intl.DateTimeFormat([], it));

function timeIn([today, otherDays]) {
  return (when) => {
    const date = new Date(when);
    return (date.toDateString() === new Date().toDateString() ? today : otherDays).format(date);
  };
}

export const toMinute = timeIn(formats(CLOCK));
export const toSecond = timeIn(formats({ ...CLOCK, second: "2-digit" }));
export const number = (count) => count.toLocaleString();
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function duration(ms) {
  if (ms == null) return "–";
  if (ms < 999.5) return `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
  const [size, unit] = UNITS.find(([least]) => Math.round(ms) >= least);
  return `${Number((ms / size).toFixed(1))} ${unit}`;
}
