// A sweep in words: its best run, its ranking, and the tooltip of one run.
import { el, stateBadge } from "../dom.js";
import { counted, formatCount, formatNumber, formatTime, formatValue } from "../format.js";
import { textOf } from "./axes.js";
import { classOf, pageOf } from "./drawing.js";

const valueOf = (run, { unit }) => (run.value === null ? "none" : formatValue(run.value, unit));
// Beside its settings, a short name needs no label.
const nameOf = (run, { keys }) => (keys.length && run.name.length <= 40 ? run.name : run.title);
const isBroken = (run) => run.value !== null && !Number.isFinite(run.number);

// A number that a sampler has drawn is rounded, and one that was typed stays as it is.
function settingOf(run, key) {
  const text = textOf(run, key);
  if (text === undefined) return "–";
  if (key.categories) return key.categories[text];
  return text.length > 8 && /\./.test(text) ? formatNumber(Number(Number(text).toPrecision(3))) : text.replace(/e-0(?=\d)/, "e-");
}

const settings = (run, keys) => keys.map((key) => el("div", {}, el("dt", {}, key.name), el("dd", { title: textOf(run, key) }, settingOf(run, key))));

export function tooltip(run, sweep) {
  return [
    el("header", {}, el("b", {}, run.name), " ", run.state !== "succeeded" && stateBadge(run.state)),
    el("dl", {}, el("div", { class: "value" }, el("dt", {}, sweep.metric), el("dd", { class: isBroken(run) && "bad" }, valueOf(run, sweep))), settings(run, sweep.keys.slice(0, 12))),
    el("div", { class: "quiet" }, `Started ${formatTime(run.started_at, { dateStyle: "medium", timeStyle: "short" })}`),
    run.failure && el("p", { class: "bad" }, run.failure),
  ].filter(Boolean);
}

export function bestRun(best, sweep) {
  return [
    el("div", { class: "best-value" },
      el("h2", {}, `Best run: ${sweep.goal === "max" ? "highest" : "lowest"} ${sweep.metric}`),
      el("b", {}, valueOf(best, sweep)), " ", el("a", { href: pageOf(best) }, nameOf(best, sweep)), " ", best.state !== "succeeded" && stateBadge(best.state)),
    el("dl", { class: "tiles" }, settings(best, sweep.keys.slice(0, 12))),
  ];
}

// Counts the runs in each state, and those whose value cannot be plotted.
export function counts({ runs, metric }) {
  const states = Map.groupBy(runs, (run) => run.state);
  const [broken, lacking] = [runs.filter(isBroken), runs.filter((run) => run.value === null)];
  return [
    el("span", {}, counted(runs.length, "run")),
    ...[...states].map(([state, own]) => el("span", { class: `state ${state}` }, `${formatCount(own.length)} ${state}`)),
    broken.length && el("span", { class: "mark bad" }, `${formatCount(broken.length)} not finite`),
    metric && lacking.length && el("span", { class: "mark" }, `${formatCount(lacking.length)} without ${metric}`),
  ].filter(Boolean).flatMap((part) => [part, " "]);
}

export function ranking(runs, sweep, point) {
  const isNumber = (key) => key.scale !== "category" && "figure";
  const row = (run) =>
    el("tr", { onpointerenter: () => point(run), onpointerleave: () => point(null) },
      el("td", { class: "figure quiet" }, run.shade === null ? "" : formatCount(run.rank + 1)),
      el("td", { class: "run" }, el("i", { class: `key-dot ${classOf(run)}` }), el("a", { href: pageOf(run), title: run.title }, nameOf(run, sweep))),
      el("td", { class: `figure value${isBroken(run) ? " bad" : ""}` }, valueOf(run, sweep)),
      sweep.keys.map((key) => el("td", { class: isNumber(key) || "whole", title: textOf(run, key) }, settingOf(run, key))),
      el("td", { title: run.failure }, stateBadge(run.state, run.non_finite_loss !== null)));
  return [
    el("thead", {}, el("tr", {}, el("th", { class: "figure" }, "Rank"), el("th", {}, "Run"), el("th", { class: "figure value" }, sweep.metric ?? "Metric"),
      sweep.keys.map((key) => el("th", { class: isNumber(key) }, key.name)), el("th", {}, "State"))),
    el("tbody", {}, runs.map(row)),
  ];
}
