// Charts a task's runs, the oldest first. A click opens the run under the pointer.
import { formatElapsed } from "./charts/format.js";
import { formatTime, formatValue } from "./format.js";
import { el, thisRun } from "./dom.js";
import { runLink } from "./links.js";
import uPlot from "./vendor/uplot/uPlot.esm.js";

const HUES = ["#d6454f", "#e6a23c", "#9b6fd6", "#3db5c4", "#d977b0", "#96603a", "#5b7be0", "#2e9e62", "#727b8e"];
const box = document.getElementById("history-charts");
const runs = JSON.parse(box.dataset.runs);
const own = runs.find((run) => run.id === thisRun().run) ?? runs.at(-1); // legends show it until one is pointed at
const style = (name) => getComputedStyle(box).getPropertyValue(name);
const count = (run, causes) => run.failures.filter((cause) => causes.includes(cause)).length;

function line(label, read, stroke = () => style("--accent")) {
  return { label, read, stroke, width: 2, spanGaps: true, points: { show: true, size: 7, fill: stroke } };
}

// Each bar reaches as high as its own count and those before it, and the lowest is drawn last.
function failureBars() {
  const causes = [...new Set(runs.flatMap((run) => run.failures))];
  const bars = causes.map((cause, at) => ({
    label: cause,
    read: (run) => count(run, causes.slice(0, at + 1)),
    value: (_, __, ___, row) => (runs[row] ? count(runs[row], [cause]) : runs.reduce((sum, run) => sum + count(run, [cause]), 0)),
    fill: HUES[at % HUES.length],
    width: 0,
    paths: uPlot.paths.bars({ size: [0.6, 40] }),
    points: { show: false },
  }));
  return bars.reverse();
}

function chart(title, series, format, nothing, steps) {
  const card = el("section", { class: "card" }, el("h2", {}, title));
  box.append(card);
  const drawn = series.filter(({ read }) => runs.some((run) => (read(run) ?? null) !== null));
  if (!drawn.length) return card.append(el("p", { class: "empty" }, nothing));
  const area = card.appendChild(el("div"));
  const axis = { stroke: () => style("--quiet"), grid: { stroke: () => style("--line"), width: 1 }, ticks: { show: false } };
  const isBrief = runs.at(-1).started_at - runs[0].started_at < 86400;
  const date = (row) => formatTime(runs[row].started_at, isBrief ? { timeStyle: "short" } : { month: "short", day: "numeric" });
  const formatOrDash = (value) => ((value ?? null) === null ? "–" : format(value));
  const atRest = drawn[0].value ? "any time" : formatTime(own.started_at); // the bars' legend then has totals
  const plot = new uPlot(
    {
      width: 400,
      height: 190,
      cursor: { y: false, drag: { x: false } },
      scales: { x: { time: false, range: [-0.5, runs.length - 0.5] }, y: { range: (_, __, most) => [0, 1.1 * most || 1] } },
      axes: [
        { ...axis, size: 30, space: 70, incrs: [1, 2, 5, 10, 20, 50, 100, 200], values: (_, rows) => rows.map((row) => (runs[row] ? date(row) : "")) },
        { ...axis, size: 72, ...(steps && { incrs: steps }), values: (_, ticks) => ticks.map(format) },
      ],
      series: [
        { label: "started", value: (_, row) => (runs[row] ? formatTime(runs[row].started_at) : atRest) },
        ...drawn.map((each) => ({ value: (_, __, ___, row) => formatOrDash(each.read(runs[row] ?? own)), ...each })),
      ],
    },
    [runs.map((_, row) => row), ...drawn.map(({ read }) => runs.map((run) => read(run) ?? null))],
    area,
  );
  plot.over.addEventListener("click", () => {
    if (runs[plot.cursor.idx]) location.assign(runLink(runs[plot.cursor.idx].id));
  });
  new ResizeObserver(() => plot.setSize({ width: area.clientWidth, height: 190 })).observe(area);
  document.addEventListener("themechange", () => plot.redraw());
}

const memory = [line("host", (run) => run.peak_memory.host), line("device", (run) => run.peak_memory.device, () => HUES[1])];
const powersOfTwo = Array.from({ length: 50 }, (_, power) => 2 ** power);
const seconds = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, ...[1, 2, 6, 12, 24, 48, 120, 480].map((hours) => hours * 3600)];
chart("Step time", [line("step time", (run) => run.step_time)], (value) => formatValue(value, "seconds"), "No run has timed steps.");
chart("Duration", [line("all attempts, with queueing", (run) => run.duration)], (value) => formatElapsed(value), "No runs.", seconds);
chart("Peak memory", memory, (value) => formatValue(value, "bytes"), "No run's memory was sampled.", powersOfTwo);
chart("Failed attempts, by cause", failureBars(), String, "No attempt has failed.", [1, 2, 5, 10, 20, 50, 100]);
