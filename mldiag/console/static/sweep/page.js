// A sweep's page: one metric against the config that varies. The address holds the choice of runs and the view.
import { address, fromSegment, get, poll, segment } from "../api.js";
import { el, showProblem } from "../dom.js";
import { counted, formatCount, formatValue } from "../format.js";
import { keyAxis, metricAxis } from "./axes.js";
import { hasStopped, SHADES } from "./drawing.js";
import { Parallel } from "./parallel.js";
import { Scatter } from "./scatter.js";
import { bestRun, counts, ranking, tooltip } from "./words.js";

const FILTERS = ["group", "parent", "search", "state", "pipeline", "task", "tag", "where"]; // those of the runs table
const [FIRST_ROWS, MORE_ROWS] = [15, 200];
const byId = (id) => document.getElementById(id);
const { limits, interval } = JSON.parse(byId("sweep").dataset.options);
const url = new URL(location.href);
const chosen = (key) => url.searchParams.getAll(key).filter(Boolean);
const filters = Object.fromEntries(FILTERS.map((key) => [key, key === "parent" ? chosen(key).map(fromSegment) : chosen(key)]));
const named = [...new Set(chosen("run").map(fromSegment))];
const isOn = (key) => url.searchParams.get(key) === "1";

const parallel = new Parallel(byId("parallel"), point, draw);
const scatters = new Map(); // by key
let [sweep, received, loading, rows] = [null, "", null, FIRST_ROWS];

function point(run, x, y) {
  for (const plot of [parallel, ...scatters.values()]) plot.mark(run);
  const tip = byId("sweep-tip");
  tip.hidden = x === undefined;
  if (tip.hidden) return;
  tip.replaceChildren(...tooltip(run, sweep));
  const { clientWidth, clientHeight } = document.documentElement;
  const left = x + 16 + tip.offsetWidth < clientWidth ? x + 16 : Math.max(x - 16 - tip.offsetWidth, 6);
  Object.assign(tip.style, { left: `${left}px`, top: `${Math.max(y + 14 + tip.offsetHeight < clientHeight ? y + 14 : y - 14 - tip.offsetHeight, 6)}px` });
}

// Sorts the runs as the server picks the best, and gives each its rank, its shade and a fixed sideways offset.
function ranked({ runs, goal }) {
  const all = runs.map((run, at) => ({ ...run, number: Number(run.value ?? NaN), offset: ((at * 0.618034) % 1) * 2 - 1 })).reverse();
  const tier = (run) => (run.value === null ? 3 : Number.isNaN(run.number) ? 2 : Number(hasStopped(run)));
  const better = (a, b) => (goal === "max" ? b.number - a.number : a.number - b.number) || 0;
  const finite = all.filter((run) => Number.isFinite(run.number)).sort(better);
  for (const run of all) run.shade = null;
  finite.forEach((run, at) => (run.shade = at && run.number === finite[at - 1].number ? finite[at - 1].shade : Math.round((at * (SHADES - 1)) / Math.max(finite.length - 1, 1))));
  return all.sort((a, b) => tier(a) - tier(b) || better(a, b)).map((run, rank) => Object.assign(run, { rank }));
}

async function load() {
  loading?.abort();
  loading = new AbortController();
  const view = { metric: chosen("metric").at(-1), goal: chosen("goal").at(-1) };
  const answer = await get("sweep", { ...filters, run: named, ...view }, loading.signal);
  showProblem(byId("sweep-problem"), answer.index.error && { message: answer.index.error });
  const text = JSON.stringify({ ...answer, index: answer.index.progress === null });
  if (text === received) return;
  [received, sweep] = [text, { ...answer, runs: ranked(answer) }];
  describe();
  draw();
}

function describe() {
  const { runs, name, metric, metrics, index } = sweep;
  document.title = `${name ?? "Sweep"} · mldiag`;
  byId("sweep-name").textContent = name ?? "";
  byId("sweep-counts").replaceChildren(...(runs.length ? counts(sweep) : []));
  byId("sweep").hidden = !runs.length;
  byId("sweep-empty").hidden = runs.length > 0;
  const isBuilding = index.progress !== null;
  byId("sweep-empty").replaceChildren(el("h2", {}, isBuilding ? "The list of runs is still being built" : "No runs to plot"),
    el("p", {}, isBuilding ? "The sweep appears here once its runs are read." : "They have not started yet, are deleted, or belong to a pipeline that you may not read."));
  const offered = metric === null || metrics.some((each) => each.name === metric) ? metrics : [...metrics, { name: metric, runs: 0 }];
  const options = offered.map((each) => el("option", { value: each.name }, each.name + (each.runs < runs.length ? ` (${counted(each.runs, "run")})` : "")));
  if (options.map((each) => each.text).join("") !== byId("sweep-metric").textContent) byId("sweep-metric").replaceChildren(...options);
  byId("sweep-metric").value = metric;
  byId("sweep-goal").value = sweep.goal;
  byId("sweep-tools").hidden = !offered.length;
  const best = runs.find((run) => run.id === sweep.best);
  byId("sweep-best").hidden = !best;
  if (best) byId("sweep-best").replaceChildren(...bestRun(best, sweep));
  const names = sweep.keys.map((key) => key.name);
  if (JSON.stringify(names) === JSON.stringify([...scatters.keys()])) return;
  scatters.clear();
  for (const key of names) scatters.set(key, new Scatter(key, point));
  byId("scatters").replaceChildren(...[...scatters.values()].map((each) => each.element));
}

function draw() {
  if (!sweep?.runs.length) return;
  const { runs, keys } = sweep;
  const metric = metricAxis(runs, sweep, { log: isOn("log"), full: isOn("full") });
  const picture = { runs, metric, name: sweep.metric, axes: keys.map((key) => keyAxis(key, runs)), best: runs.find((run) => run.id === sweep.best) };
  const passes = parallel.filter(picture);
  for (const run of runs) run.isDimmed = !passes(run);
  const shown = runs.filter((run) => !run.isDimmed);
  byId("sweep-plots").hidden = !keys.length || sweep.metric === null;
  byId("parallel-card").hidden = keys.length < 2;
  if (!byId("sweep-plots").hidden) {
    if (keys.length > 1) parallel.draw(picture);
    for (const axis of picture.axes) scatters.get(axis.key.name).draw(axis, picture);
  }
  point(null);
  for (const key of ["log", "full"]) byId(`sweep-${key}`).setAttribute("aria-pressed", isOn(key));
  byId("sweep-reset").hidden = !parallel.isNarrowed;
  byId("narrowed").textContent = parallel.isNarrowed ? `${formatCount(shown.length)} of ${counted(runs.length, "run")} chosen` : "Drag along an axis to choose runs.";
  for (const [id, holds] of [["stopped", hasStopped], ["cut", metric.sideOf]]) byId(`legend-${id}`).hidden = !runs.some(holds);
  byId("sweep-notes").replaceChildren(...notes(metric).map((note) => el("li", {}, note)));
  byId("ranking").replaceChildren(...ranking(shown.slice(0, rows), sweep, point));
  Object.assign(byId("more-rows"), { hidden: shown.length <= rows, textContent: `Show ${formatCount(Math.min(shown.length - rows, MORE_ROWS))} more` });
  link(shown);
}

function notes({ cut }) {
  const { runs, keys, key_count: keyCount, left_out: leftOut, total, unit, index } = sweep;
  const farthest = cut.reduce((a, b) => (Math.abs(b.number) > Math.abs(a) ? b.number : a), 0);
  const missing = named.length - total;
  const isOffLog = isOn("log") && cut.some((run) => run.number <= 0);
  return [
    keys.length && cut.length && `${counted(cut.length, "run")} off the scale, drawn at its edge: ${isOffLog ? "a log scale has no place for 0 or less" : `as far as ${formatValue(farthest, unit)}. Full range includes ${cut.length > 1 ? "them" : "it"}`}.`,
    !keys.length && (runs.length > 1 ? "These runs have the same config, so there is nothing to plot a metric against." : "A plot needs two runs whose config differs."),
    sweep.metric === null && "These runs have recorded no metrics.",
    leftOut && `This shows the newest ${formatCount(total - leftOut)} of ${counted(total, "run")}.`,
    keyCount > keys.length && `This shows ${keys.length} of the ${formatCount(keyCount)} config keys that vary.`,
    missing > 0 && `${counted(missing, "run")} in the address cannot be shown: not started yet, deleted, or not yours to read.`,
    index.progress !== null && "The list of runs is still being built, so some may be missing.",
  ].filter(Boolean);
}

// The overlay and TensorBoard take a limited number of runs, so they get the best.
function link(shown) {
  for (const [id, page, all, some] of [["open-overlay", "charts", "Overlay charts", "Overlay"], ["open-board", "tensorboard", "TensorBoard", "TensorBoard on"]]) {
    const run = shown.slice(0, limits[page]).map((each) => segment(each.id));
    const text = run.length < shown.length ? `${some} the best ${run.length}` : parallel.isNarrowed ? `${some} these ${run.length}` : all;
    Object.assign(byId(id), { hidden: !run.length, href: address(page, { run }), textContent: text });
  }
  const sort = sweep.metric && `${sweep.goal === "max" ? "-" : ""}metric.${sweep.metric}`;
  const column = [...(sweep.metric === null ? [] : [`metric.${sweep.metric}`]), ...sweep.keys.slice(0, 6).map((key) => `config.${key.name}`)];
  const own = named.length ? (sweep.group ? { group: sweep.group } : { search: sweep.name }) : filters;
  byId("open-table").href = address("", { ...own, sort, column });
}

async function reload() {
  try {
    await load();
  } catch (error) {
    if (error.name === "AbortError") return;
    showProblem(byId("sweep-problem"), error);
    byId("sweep-empty").hidden = true;
  }
}

function set(changes, then) {
  for (const [key, value] of Object.entries(changes)) value ? url.searchParams.set(key, value) : url.searchParams.delete(key);
  history.replaceState(null, "", url);
  parallel.reset();
  then();
}

byId("sweep-metric").onchange = (event) => set({ metric: event.target.value, goal: null }, reload);
byId("sweep-goal").onchange = (event) => set({ goal: event.target.value }, reload);
for (const key of ["log", "full"]) byId(`sweep-${key}`).onclick = () => set({ [key]: isOn(key) ? null : 1 }, draw);
byId("sweep-reset").onclick = () => {
  set({}, draw);
  byId("parallel").focus();
};
byId("more-rows").onclick = () => {
  rows += MORE_ROWS;
  draw();
};
let width = byId("main").clientWidth;
new ResizeObserver(() => width !== (width = byId("main").clientWidth) && draw()).observe(byId("main"));
addEventListener("scroll", () => document.activeElement.matches(".sweep-plot:focus-visible") || point(null), { passive: true });

// Not awaited, since the page would not be drawn until the answer came.
reload().then(() => sweep && poll(interval, load));
