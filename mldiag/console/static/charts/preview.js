// Up to three small charts on a run's overview, in <section id="chart-preview">.
import { address, segment } from "../api.js";
import { el, thisRun } from "../dom.js";
import { Board, runOf } from "./board.js";
import { Chart } from "./chart.js";
import { View } from "./view.js";

const section = document.getElementById("chart-preview");
const query = new URLSearchParams(location.search);
const { run, attempt } = thisRun();
const alone = query.get("attempt") || query.get("try") ? attempt : null;
const tab = (more) => address(`runs/${segment(run)}/charts`, { attempt: alone && segment(alone), ...more });
const board = new Board(new View(false));
const grid = el("div", { class: "chart-grid" });
const link = el("a", { href: tab() });
let charts = [];

// Loss, then step time, then more of the job's own. The API lists losses first.
function chosen(metrics) {
  const own = metrics.filter((metric) => !["system", "step_parts"].includes(metric.section));
  const loss = own.find((metric) => /loss$/i.test(metric.name));
  return [...new Set([loss, own.find((metric) => metric.name === "step_time"), ...own])].filter(Boolean).slice(0, 3);
}

board.addEventListener("about", () => {
  const { metrics } = board;
  const shown = chosen(metrics);
  section.hidden = !shown.length;
  // A script that only prints has steps in its lines alone.
  if (shown[0]?.section === "logs" && !board.view.chosenX) board.view.set({ chosenX: "step" });
  link.textContent = metrics.length > shown.length ? `All ${metrics.length} charts` : "Open the charts";
  if (shown.length === charts.length && shown.every((metric, index) => metric.name === charts[index].metric.name)) return;
  for (const chart of charts) board.remove(chart);
  charts = shown.map((metric) => board.add(new Chart(board, metric, { buckets: 200, onEnter: () => location.assign(tab({ chart: metric.name })) })));
  grid.replaceChildren(...charts.map((chart) => chart.element));
});

section.classList.add("card", "chart-preview");
section.replaceChildren(el("header", {}, el("h2", {}, "Charts"), link), grid);
board.setRuns([runOf(run, alone)]);
