// Chooses the values that a chart's vertical axis spans, so that one diverged run does not flatten the others.
import { rowFrom } from "./lines.js";

// A run is cut off when it goes this many times beyond the usual size of the values.
const BEYOND = { loss: 4, spike: 25, other: 50 };
const RATE = /(^|[^a-z])(lr|learning.?rate)($|[^a-z])/i; // these are meant to differ by powers of ten

export const lowerMedian = (values) => values.toSorted((a, b) => a - b)[(values.length - 1) >> 1];
const greatest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);

// A line's drawable values in the range. One that only passes through the range counts by its ends.
function valuesIn({ xs, values, smooth }, [from, to], log) {
  let [first, stop] = [rowFrom(xs, from), xs.findLastIndex((x) => x <= to) + 1];
  if (stop - first < 2 && stop > 0 && first < xs.length) [first, stop] = [Math.max(first - 1, 0), stop + 1];
  const drawable = (column) => column.slice(first, stop).filter((value) => Number.isFinite(value) && !(log && value <= 0));
  return { raw: drawable(values), smooth: drawable(smooth ?? []), recovers: Number.isFinite(values[stop - 1]) };
}

// Returns {ends: [low, high] or null, cut: [{line, farthest}]}. With `full`, or with one run, nothing is cut.
export function extentOf({ lines, range, log, metric, full }) {
  const parts = lines
    .flatMap((line) => [line, ...line.faint].map((part) => ({ line, ...valuesIn(part, range, log) })))
    .filter(({ raw }) => raw.length);
  const trims = !full && ["model", "logs"].includes(metric.section) && !RATE.test(metric.name) && new Set(parts.map(({ line }) => line.run)).size > 1;
  const usual = trims ? usualSize(parts, metric.goal) : 0;
  const [kept, cut] = [[], new Map()];
  for (const part of parts) {
    const isOff = (value, factor) => usual > 0 && Math.abs(value) > factor * usual && !(metric.goal === (value > 0 ? "max" : "min"));
    const off = part.raw.filter((value) => isOff(value, metric.goal === "min" ? BEYOND.loss : BEYOND.other));
    const isSpike = off.length <= 2 && part.recovers && !off.includes(part.raw.at(-1)) && !off.some((value) => isOff(value, BEYOND.spike));
    const all = [...part.raw, ...part.smooth];
    if (!off.length || isSpike) kept.push(all);
    else {
      kept.push(all.filter((value) => !isOff(value, 1)));
      const farthest = [...off, cut.get(part.line) ?? 0].reduce((a, b) => (Math.abs(b) > Math.abs(a) ? b : a));
      cut.set(part.line, farthest);
    }
  }
  const [low, high] = [least(kept.map(least)), greatest(kept.map(greatest))];
  const beyond = [...cut].filter(([, farthest]) => farthest > high || farthest < low);
  return { ends: low <= high ? [low, high] : null, cut: beyond.map(([line, farthest]) => ({ line, farthest })) };
}

// It covers where each run starts, unless it has diverged by then. A loss only falls, so most runs may have diverged.
function usualSize(parts, goal) {
  const peaks = parts.map(({ raw }) => greatest(raw.map(Math.abs))).filter((peak) => peak > 0);
  if (!peaks.length) return 0;
  const peak = goal === "min" ? Math.max(least(peaks), Math.min(lowerMedian(peaks), BEYOND.spike * least(peaks))) : lowerMedian(peaks);
  const starts = parts.map(({ raw }) => Math.abs(raw[0]));
  const sane = Math.max(peak, goal === "min" && lowerMedian(starts) > 1000 * peak ? 0 : lowerMedian(starts)) * (goal === "min" ? BEYOND.spike : 1000);
  return greatest([goal === "min" ? least(peaks) : peak, ...starts.filter((start) => start <= sane)]);
}
