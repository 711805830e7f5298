// Places captures, retries, events and the marked step on a chart, and chooses the range that shows them.
import { formatCount } from "../format.js";
import { rowFrom, xOf } from "./lines.js";

export function marksOf(runs, axis, moment) {
  const marked = moment ? [{ ...moment, kind: "step", title: `step ${formatCount(moment.given)}`, message: "", end_step: null, end_time: null }] : [];
  const all = runs.flatMap((run) =>
    (run.about ? [...run.about.marks, ...marked] : []).map((mark) => {
      const from = xOf(run, axis, mark.step, mark.time);
      return { ...mark, run, from, to: xOf(run, axis, mark.end_step, mark.end_time) ?? from };
    }),
  );
  return all.sort((a, b) => (a.from ?? 0) - (b.from ?? 0));
}

// The marks of the runs that have a line here. Where a line counts epochs or samples, they are placed by time.
export function placedOn(lines, marks, axis) {
  const placed = marks.flatMap((mark) => {
    const line = lines.find((each) => each.run === mark.run);
    if (!line) return [];
    if (axis !== "step") return [mark];
    if (mark.kind === "step" && mark.name === line.name) return [{ ...mark, from: mark.position, to: mark.position }];
    if (line.counts_training_steps) return [mark];
    const from = positionAt(line, mark.time);
    return [{ ...mark, from, to: (mark.end_time && positionAt(line, mark.end_time)) ?? from }];
  });
  return placed.filter((mark) => mark.from !== null).sort((a, b) => a.from - b.from);
}

// Between the two points around that time. Within one interval of the line's end it is that end, and beyond it null.
function positionAt(line, time) {
  const { xs, times } = line.faint.find((part) => part.times[0] <= time && time <= part.times.at(-1)) ?? line;
  if (!xs.length) return null;
  const slack = xs.length > 1 ? (1.5 * (times.at(-1) - times[0])) / (xs.length - 1) : Infinity;
  if (time <= times[0]) return times[0] - time <= slack ? xs[0] : null;
  if (time >= times.at(-1)) return time - times.at(-1) <= slack ? xs.at(-1) : null;
  const row = rowFrom(times, time);
  return xs[row - 1] + ((xs[row] - xs[row - 1]) * (time - times[row - 1])) / (times[row] - times[row - 1]);
}

// The range includes the faint lines, and the marks, since a failure comes after the last point. But by step, an
// earlier attempt's marks may lie far beyond the points that this metric has.
export function wholeRange(shown, marks, axis) {
  const lines = [...shown, ...shown.flatMap((line) => line.faint)].filter(({ xs }) => xs.length);
  const retries = new Map(marks.filter((mark) => mark.kind === "retry").sort((a, b) => a.time - b.time).map((mark) => [mark.run, mark.attempt]));
  const counted = marks.filter((mark) => axis !== "step" || mark.attempt === (retries.get(mark.run) ?? mark.attempt));
  const first = Math.min(...lines.map(({ xs }) => xs[0]), ...(axis === "step" ? [] : counted.map((mark) => mark.from)));
  const last = Math.max(...lines.map(({ xs }) => xs.at(-1)), ...counted.map((mark) => mark.to));
  return wideEnough(first, last, axis);
}

// The range of the points between two times, with the marked step. A sparse line keeps its nearest points outside.
export function aroundRange(lines, marks, axis, [from, to]) {
  const inside = ({ xs, times }) => xs.filter((_, row) => times[row] >= from && times[row] <= to);
  let xs = lines.flatMap((line) => [line, ...line.faint]).flatMap(inside);
  if (xs.length < 3 * lines.length) xs = [...xs, ...lines.flatMap((line) => line.xs)];
  xs.push(...marks.filter((mark) => mark.kind === "step").map((mark) => mark.from));
  if (!xs.length) return wholeRange(lines, marks, axis);
  return wideEnough(xs.reduce((a, b) => Math.min(a, b)), xs.reduce((a, b) => Math.max(a, b)), axis);
}

function wideEnough(first, last, axis) {
  const least = Math.max(axis === "step" ? 1 : 0.05, Math.abs(last) * 1e-12);
  return last - first < least ? [first - Math.max(least, 1), last + Math.max(least, 1)] : [first, last];
}
