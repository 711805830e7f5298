// The axes of a sweep's plots. Each places a run between 0 and 1, and has ticks [{at, label}].
import { lowerMedian } from "../charts/extent.js";
import { verticalScale } from "../charts/scale.js";
import { formatNumber } from "../format.js";

const MOST_LISTED = 8; // a key with no more values than this has a tick for each
const SLOT = 0.15; // of an axis, for the runs that have no number on it
const UNSET = "unset";

export const textOf = (run, key) => (Object.hasOwn(run.config, key.name) ? run.config[key.name] : undefined);

export function keyAxis(key, runs) {
  const texts = [...new Set(runs.map((run) => textOf(run, key)))];
  if (key.scale === "category") {
    const all = [...Object.keys(key.categories), ...(texts.includes(undefined) ? [undefined] : [])];
    const places = new Map(all.map((text, at) => [text, (at + 0.5) / all.length]));
    const ticks = [...places].map(([text, at]) => ({ at, label: text === undefined ? UNSET : key.categories[text] }));
    return { key, isDiscrete: true, place: (run) => places.get(textOf(run, key)), ticks: () => ticks };
  }
  const log = key.scale === "log";
  const slotOf = (text) => (text === undefined ? UNSET : text === "null" ? text : log && Number(text) === 0 ? "0" : null);
  const slots = [...new Set(texts.map(slotOf))].filter(Boolean).sort().reverse();
  const numbers = [...new Set(texts.filter((text) => !slotOf(text)).map(Number))].sort((a, b) => a - b);
  const scale = verticalScale(numbers[0], numbers.at(-1), log);
  const slotAt = (slot) => (slots.indexOf(slot) + 0.5) * SLOT;
  const isDiscrete = numbers.length <= MOST_LISTED && runs.length > numbers.length;
  const inset = isDiscrete ? 0.2 / numbers.length : 0; // room to spread the runs at either end
  const beyondSlots = (at) => slots.length * SLOT + inset + at * (1 - slots.length * SLOT - 2 * inset);
  const listed = numbers.map((number) => ({ at: scale.place(number), label: formatNumber(number) }));
  const isWhole = numbers.every(Number.isInteger);
  return {
    key,
    isDiscrete,
    place(run) {
      const text = textOf(run, key);
      return slotOf(text) ? slotAt(slotOf(text)) : beyondSlots(scale.place(Number(text)));
    },
    ticks: (count) => [
      ...slots.map((slot) => ({ at: slotAt(slot), label: slot })),
      ...(isDiscrete ? listed : scale.ticks(count).filter(({ label }) => !(isWhole && /\.\d+$/.test(label)))).map(({ at, label }) => ({ at: beyondSlots(at), label })),
    ],
  };
}

// The metric's axis. Runs without a finite value have a row each beyond it, and `cut` are those off its scale.
export function metricAxis(runs, { goal, unit }, { log, full }) {
  const drawable = runs.map((run) => run.number).filter((number) => Number.isFinite(number) && !(log && number <= 0));
  const kept = (full ? drawable : withoutDiverged(drawable, goal, log)).toSorted((a, b) => a - b);
  const scale = kept.length ? verticalScale(kept[0], kept.at(-1), log, unit) : { place: () => 0, ticks: () => [] };
  const rowOf = (run) => (run.value === null ? "none" : Number.isFinite(run.number) ? null : formatNumber(run.number));
  const sideOf = (run) => (rowOf(run) ? 0 : log && run.number <= 0 ? -1 : run.number > kept.at(-1) ? 1 : run.number < kept[0] ? -1 : 0);
  return {
    rows: [...new Set(runs.map(rowOf))].filter(Boolean).sort((a, b) => (a === "none") - (b === "none")),
    rowOf,
    sideOf,
    cut: runs.filter(sideOf),
    place: (run) => (sideOf(run) ? (sideOf(run) + 1) / 2 : scale.place(run.number)),
    ticks: scale.ticks,
  };
}

// Leaves out the values on the bad side that are far beyond the spread of most runs, or many times their size.
function withoutDiverged(values, goal, log) {
  if (values.length < 2) return values;
  const badness = (value) => (log ? Math.log10(value) : value) * (goal === "max" ? -1 : 1);
  const sorted = values.map(badness).sort((a, b) => a - b);
  const [best, most] = [sorted[0], sorted[Math.ceil(0.75 * sorted.length) - 1]];
  const limits = [sorted.length > 4 && most > best ? most + 6 * (most - best) : Infinity];
  // More than a quarter of a sweep may diverge, as all runs with its highest learning rate do.
  const usual = Math.max(Math.abs(best), Math.abs(sorted[Math.floor(0.25 * (sorted.length - 1))]), Math.min(Math.abs(lowerMedian(sorted)), 100 * Math.abs(best)));
  if (log) limits.push(lowerMedian(sorted) + 6);
  else if (usual > 0) limits.push(20 * usual);
  return values.filter((value) => badness(value) <= Math.min(...limits));
}
