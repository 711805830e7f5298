// Which columns the runs table has, and which of them it shows.
import { formatCount, formatDuration } from "./format.js";
import * as cells from "./runs-cells.js";
import { shortener } from "./runs-names.js";
import { filtersOf, splitField } from "./runs-view.js";

const [MAIN_METRICS, MOST_CONFIG_KEYS] = [2, 5];
const STEP_TIME = "step_time";

// `first` is the sort that a first click gives. A column with `has` is hidden while no run has it.
const BEFORE = [
  { field: "name", title: "Run", first: "name", cell: cells.nameCell },
  { field: "deleted", title: "Time to restore", has: (run) => run.deleted_at !== null, cell: (run) => run.deleted_at !== null && cells.deletedCell(run) },
  { field: "state", title: "State", first: "state", cell: cells.stateCell },
  { field: "marks", title: "Diagnostics", has: cells.hasMarks, cell: cells.marksCell },
  { field: "pipeline", title: "Pipeline", first: "pipeline", has: (run) => run.task, cell: (run, { pipelines, pipelineRuns }) => cells.pipelineCell(run, pipelines, pipelineRuns) },
  { field: "task", title: "Task", first: "task", has: (run) => run.task, cell: ({ task }, { tasks }) => task && cells.shortened(task.task, tasks) },
  { field: "start", title: "Started", first: "-start", cell: (run) => cells.started(run.last_started_at) },
  { field: "duration", title: "Duration", first: "-duration", figure: true, cell: (run) => formatDuration(run.duration) },
  { field: "step", title: "Step", first: "-step", figure: true, has: (run) => run.step !== null, cell: (run) => run.step !== null && formatCount(run.step) },
];
const FAILURE = { field: "failure", title: "Failure cause", first: "failure", has: (run) => run.failure, cell: cells.failureOf };
export const standardColumns = (view) => [...BEFORE, FAILURE].filter(({ field }) => view.deleted || field !== "deleted");

let defaults = { filters: null, metrics: [], config: [] };

// The commonest metrics of these runs, and the config in which a sweep's differ. They stay put until the filters change.
export function defaultFields(view, { runs, varying_config: varying }) {
  const filters = JSON.stringify(filtersOf(view));
  const scores = new Map();
  const optimized = new Set(runs.flatMap((run) => Object.keys(run.goals)));
  const names = runs.flatMap((run) => Object.keys(run.last_metrics));
  for (const name of names) {
    const weight = /^(system\/|phase\/|step_parts\/|step_time)/.test(name) ? 0 : /loss/i.test(name) ? 3 : /^(lr|epoch|learning_rate)$/.test(name) ? 0.5 : 1;
    if (weight) scores.set(name, (scores.get(name) ?? 0) + (optimized.has(name) ? 4 : weight));
  }
  const ranked = [...scores.keys()].sort((a, b) => scores.get(b) - scores.get(a) || a.length - b.length);
  const kept = filters === defaults.filters ? defaults : { metrics: [], config: [] };
  const main = [...new Set([...kept.metrics, ...ranked])].filter((name) => name !== STEP_TIME).slice(0, MAIN_METRICS);
  const metrics = [...main, ...[STEP_TIME].filter((name) => names.includes(name) || kept.metrics.includes(name))];
  // Other runs of the same name may vary in keys that none of these has.
  const held = varying.filter((key) => kept.config.includes(key) || runs.some((run) => Object.hasOwn(run.config, key)));
  defaults = { filters, metrics, config: held.length || view.page === 1 ? held.slice(0, MOST_CONFIG_KEYS) : kept.config };
  return defaults;
}

function fieldColumn(field, runs) {
  const [kind, title] = splitField(field);
  if (kind === "metric") return { field, title, kind, first: field, figure: true, cell: (run) => cells.metricCell(run, title) };
  const values = runs.filter((run) => Object.hasOwn(run.config, title)).map((run) => run.config[title]);
  const shorten = shortener(values.map(String), 22, 0);
  const figure = values.every((value) => value === null || !Number.isNaN(Number(value)));
  // It is not rounded, because two runs may differ in its last digit.
  const cell = (run) => Object.hasOwn(run.config, title) && cells.shortened(String(run.config[title]), shorten);
  return { field, title, kind, first: field, figure, cell };
}

// For the cells that show these runs' names, and those of their tasks.
export function shorteners(runs) {
  const tasks = runs.map((run) => run.task).filter(Boolean);
  return {
    shorten: shortener(runs.map((run) => run.name)),
    pipelines: shortener(tasks.map((task) => task.pipeline), 24, 6),
    pipelineRuns: shortener(tasks.map(cells.pipelineRunOf), 29, 0),
    tasks: shortener(tasks.map((task) => task.task), 24, 6),
  };
}

export function columnsOf(view, { metrics, config }, runs) {
  const sorted = view.sort.replace(/^-/, "");
  const usual = [...config.map((key) => `config.${key}`), ...metrics.map((name) => `metric.${name}`), sorted];
  const chosen = [...new Set(view.column.length ? view.column : usual)].filter((field) => splitField(field)[0]);
  const isWanted = ({ field, has }) => !view.hide.includes(field) && (!has || view.show.includes(field) || field === sorted || runs.some(has));
  const standard = standardColumns(view).filter(isWanted);
  const fields = chosen.map((field) => fieldColumn(field, runs));
  // In a sweep, config and metrics are what the reader came for.
  const before = config.length ? ["name", "deleted", "state", "marks"] : BEFORE.map(({ field }) => field);
  return [...standard.filter(({ field }) => before.includes(field)), ...fields, ...standard.filter(({ field }) => !before.includes(field))];
}

// The default columns that give way, in this order, while the table is wider than the page. A failure moves under its run's name.
export function expendable(view, { metrics, config }) {
  if (view.column.length || view.hide.length || view.show.length) return [];
  const second = metrics.slice(1).filter((name) => name !== STEP_TIME).map((name) => `metric.${name}`);
  const labelled = config.map((key) => `config.${key}`).reverse(); // the label still shows them
  const order = ["task", "step", "failure", ...(config.length ? ["pipeline", "duration", "start", ...second, ...labelled] : [...second, "duration", "pipeline"])];
  return order.filter((field) => field !== view.sort.replace(/^-/, ""));
}
