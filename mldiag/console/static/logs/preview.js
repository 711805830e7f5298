// What a log-based metric would take, before it is saved.
import { el } from "../dom.js";
import { formatCount, formatNumber } from "../format.js";

const SHOWN = 4;
const WORD = /(?<![\w/.@-])([a-z][\w/.@-]{0,60})["']?\s?[=:]\s?["']?[-+]?(?:\.?\d|nan\b|inf\b)/gi;

// The words that most often stand before a number.
export function wordsIn(entries) {
  const counts = new Map();
  for (const { text } of entries) {
    for (const [, word] of text.slice(0, 1000).matchAll(WORD)) counts.set(word, (counts.get(word) ?? 0) + 1);
  }
  const words = [...counts.keys()].filter((word) => !/^step$|\.(py|cc|cpp|h|cu)$/i.test(word));
  return words.sort((a, b) => counts.get(b) - counts.get(a)).slice(0, 8);
}

function sparkline(points) {
  const finite = points.filter((point) => typeof point.value === "number").sort((a, b) => a.step - b.step);
  if (finite.length < 2) return null;
  const scale = (key) => {
    const values = finite.map((point) => point[key]);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return values.map((value) => (high > low ? (100 * (value - low)) / (high - low) : 50));
  };
  const [xs, ys] = [scale("step"), scale("value")];
  const [svg, line] = ["svg", "polyline"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries({ viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true })) svg.setAttribute(name, value);
  line.setAttribute("points", xs.map((x, index) => `${x},${100 - ys[index]}`).join(" "));
  svg.append(line);
  return svg;
}

export function previewOf({ points, complete }, wanted) {
  if (!points.length) {
    const what = wanted.number_after ? `has a number after “${wanted.number_after}”` : "matches";
    return [el("p", { class: "warning" }, `No line ${complete ? "of this attempt" : "near the start of the log"} ${what}. It can still be saved for later lines.`)];
  }
  const sources = { line: `the number after “${wanted.step_after}”`, job: "the job’s step", order: "the order of the lines" };
  const used = Object.keys(sources).filter((key) => points.some((point) => point.step_from === key));
  const amount = `${complete ? "" : "The first "}${formatCount(points.length)} ${wanted.number_after ? "point" : "line"}${points.length === 1 ? "" : "s"}`;
  const row = (point) =>
    el("tr", {}, el("td", { class: "code", title: point.text }, point.text), el("td", { class: "figure" }, point.step), el("td", { class: "figure" }, formatNumber(point.value)));
  const headings = el("tr", {}, el("th", {}, "Line"), el("th", { class: "figure" }, "Step"), el("th", { class: "figure" }, wanted.number_after ? "Value" : "Total"));
  return [
    el("p", {}, el("b", {}, amount), el("span", { class: "quiet" }, ` · steps from ${used.map((key) => sources[key]).join(", else ")}`)),
    sparkline(points),
    el("table", {}, el("thead", {}, headings), el("tbody", {}, points.slice(0, SHOWN).map(row))),
  ].filter(Boolean);
}
