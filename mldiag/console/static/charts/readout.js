// A chart's text: its legend, its notes, and what the cursor points at.
import { el } from "../dom.js";
import { formatX } from "./format.js";
import { counted, formatCount, formatValue } from "../format.js";
import { COLOURS, dashOf, nearestRow } from "./lines.js";

const NEAR = 7; // pixels
const MOST_ROWS = 12;
const MAX_MARKS = 3;

export const swatch = (colour) => el("i", { class: `swatch series-${colour % COLOURS} dash-${dashOf(colour)}` });
export const markSymbol = (kind) => el("i", { class: `mark-symbol ${kind}` });

// For each line, its row at x, or its last in the range. A line that ends before x, or begins after it, has none.
export function readings({ lines, range }, x, plot) {
  return lines.map((line) => {
    const { xs } = line;
    if (x === null) return { line, row: xs.findLastIndex((each) => each <= range[1] && each >= range[0]) };
    const beyond = Math.max(plot.left(xs[0]) - plot.left(x), plot.left(x) - plot.left(xs.at(-1)));
    return { line, row: beyond > 3 * NEAR && xs.length > 1 ? -1 : nearestRow(xs, x) };
  });
}

export function legend(picture, found, x) {
  const shown = found.filter(({ row }) => row >= 0).map(({ line, row }) => line.xs[row]);
  const at = shown.sort((a, b) => (x === null ? b - a : Math.abs(a - x) - Math.abs(b - x)))[0];
  const entries = () => found.map(({ line, row }) =>
    el("li", { title: line.label || null }, swatch(line.colour), line.label && el("span", { class: "label" }, line.label), " ",
      el("b", {}, row < 0 ? "–" : formatValue(line.values[row], picture.unit))),
  );
  return { entries, place: at === undefined ? "" : formatX(at, picture.axis) };
}

export function tooltip(picture, found, x, plot, nearest) {
  const { unit, axis } = picture;
  const present = found.filter(({ row }) => row >= 0);
  const { place } = legend(picture, found, x);
  const height = ({ line, row }) => (Number.isNaN(line.values[row]) ? Infinity : line.values[row]);
  present.sort((a, b) => height(b) - height(a) || 0);
  // Of too many lines, it lists those around the pointer.
  const first = Math.max(Math.min(present.findIndex(({ line }) => line === nearest) - MOST_ROWS / 2, present.length - MOST_ROWS), 0);
  const rows = present
    .slice(first, first + MOST_ROWS)
    .map(({ line, row }) => {
      const own = formatX(line.xs[row], axis);
      const remarks = [
        line.smooth && Number.isFinite(line.smooth[row]) && `smoothed ${formatValue(line.smooth[row], unit)}`,
        own !== place && own,
        axis !== "step" && line.run.about.has_steps && formatX(line.steps[row], "step"),
        axis === "step" && line.steps[row] !== line.positions[row] && `the script's ${formatX(line.steps[row], "step")}`,
        line.timing && `${line.timing}-timed`,
        line.profiled?.[row] && "slowed by a profiler",
      ].filter(Boolean);
      return el("div", { class: line === nearest ? "row nearest" : "row" }, swatch(line.colour), el("b", {}, formatValue(line.values[row], unit)), " ",
        line.label && el("span", { class: "label" }, line.label), " ", el("span", { class: "quiet" }, remarks.join(" · ")), " ");
    });
  const left = plot.left(x);
  const marks = picture.marks.filter((mark) => plot.left(mark.from) - NEAR <= left && left <= plot.left(mark.to) + NEAR);
  const more = (count, what) => count > 0 && el("div", { class: "quiet" }, `and ${count} more ${what}`);
  return [
    place && el("div", { class: "quiet" }, place, " "),
    ...rows,
    more(present.length - MOST_ROWS, "lines"),
    ...marks.slice(0, MAX_MARKS).map((mark) =>
      el("div", { class: "about-mark" }, markSymbol(mark.kind), el("b", {}, mark.title),
        picture.overlay && ` of ${mark.run.label}`, " ", el("div", { class: "quiet" }, mark.message)),
    ),
    more(marks.length - MAX_MARKS, "marks"),
  ].filter(Boolean);
}

export function notes({ lines, log, axis, range, cut, unit }, showFull) {
  const farthest = cut.map((each) => each.farthest).reduce((a, b) => (Math.abs(b) > Math.abs(a) ? b : a), 0);
  const runs = [...new Set(cut.map(({ line }) => line.run))];
  const inRange = (line) => line.values.filter((_, row) => line.xs[row] >= range[0] && line.xs[row] <= range[1]);
  const values = lines.flatMap(inRange);
  const count = lines.reduce((sum, line) => sum + line.non_finite, 0);
  const kinds = [["✕ NaN", NaN], ["▲ +∞", Infinity], ["▼ −∞", -Infinity]].filter(([, kind]) => values.includes(kind));
  const oneStep = axis === "step" && lines.every(({ xs }) => xs.length > 2 && xs[0] === xs.at(-1));
  const total = (key) => lines.reduce((sum, line) => sum + line[key], 0);
  const points = (count) => `${formatCount(count)} point${count === 1 ? "" : "s"}`;
  const passes = Math.max(...lines.map((line) => line.passes));
  return [
    runs.length && el("span", { class: "warning", title: runs.map((run) => run.label).join("\n") },
      `${farthest > 0 ? "▲" : "▼"} ${runs.length > 1 ? `${counted(runs.length, "run")} go` : `${runs[0].label} goes`} off the scale, to ${formatValue(farthest, unit)}. `,
      el("button", { type: "button", onclick: showFull }, "Show the full range")),
    passes > 1 && axis === "step" && el("span", {}, `The steps start again: ${formatCount(passes)} passes, laid end to end`),
    total("replaced") && el("span", {}, `Faint: ${points(total("replaced"))} replaced by a retry or a rollback`),
    total("overtaken") && el("span", {}, `Faint: ${points(total("overtaken"))} whose steps were recorded again`),
    kinds.length && el("span", { class: "bad" }, `${formatCount(count)} not finite: ${kinds.map(([name]) => name).join(", ")}`),
    log && values.some((value) => value <= 0 && value > -Infinity) && el("span", { class: "warning" }, "▼ 0 or less, off the log scale"),
    oneStep && el("span", {}, "All at one step: choose a time axis"),
  ].filter(Boolean);
}
