// One entry as a line.
import { el } from "../dom.js";
import { formatTime } from "../format.js";

const MAX_MARKS = 50; // in a line
const DAY = { month: "short", day: "2-digit" };
const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit" };
const SIGNS = { warning: "W", error: "E", critical: "C" };

export const patternFor = (text) => (text ? new RegExp(text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "giu") : null);

function marked(text, pattern) {
  const parts = [];
  let from = 0;
  for (const match of pattern ? text.matchAll(pattern) : []) {
    if (parts.length >= 2 * MAX_MARKS) break;
    parts.push(text.slice(from, match.index), el("mark", {}, match[0]));
    from = match.index + match[0].length;
  }
  return [...parts, text.slice(from)];
}

export function rowOf(entry, pattern, link) {
  const { time, host, rank, step, severity, kind } = entry;
  const origin = rank === null ? host : `${host}, rank ${rank}`;
  return el(
    "div",
    { class: `line ${severity} ${kind}`, "data-id": entry.id },
    el("a", { class: "when", href: link, tabindex: -1, title: "See in context" }, el("span", {}, `${formatTime(time, DAY)} `), formatTime(time, CLOCK)),
    el("span", { class: "host", title: origin }, host),
    el("span", { class: "step", title: step === null ? null : `Step ${step}` }, step),
    el("span", { class: "sign", role: "img", title: severity, "aria-hidden": !SIGNS[severity] && "true" }, SIGNS[severity]),
    el(
      "span",
      { class: "text" },
      kind !== "output" && el("span", { class: "tag" }, kind === "event" ? marked(entry.name, pattern) : "metric"),
      marked(entry.text, pattern),
      kind === "metric" && rank !== null && el("span", { class: "rank" }, `rank ${rank}`),
    ),
  );
}
