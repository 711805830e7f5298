// The rows of the runs table, as elements. Buttons say what they do in data-do.
import { address, segment } from "./api.js";
import { formatDuration, formatNumber, formatTime, formatValue } from "./format.js";
import { el, stateBadge } from "./dom.js";
import { addressWith, NO_FILTERS, splitField, valueIn } from "./runs-view.js";

export const STATES = ["running", "succeeded", "failed", "lost", "cancelled", "skipped"];
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

const cut = (text, kind = "") => el("span", { class: `cut ${kind}`.trim(), title: text }, text);
const pageOf = (run) => address(`runs/${segment(run.id)}`);
const mark = (run, best) => run.id === best && el("span", { class: "mark best" }, "best");

function started(seconds) {
  const date = new Date(seconds * 1000);
  if (Number.isNaN(date.getTime())) return String(seconds);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  const text = date.toLocaleString([], { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
  return el("time", { datetime: date.toISOString(), title: formatTime(seconds) }, text);
}

const formatMetric = (name, value) => (name === "step_time" ? formatValue(Number(value), "seconds") : formatNumber(value));

// A child run names its parent, and a parent leads to its children.
function family(run) {
  const link = (href, text) => el("a", { class: "under cut", href, title: text }, text);
  const children = addressWith({ ...NO_FILTERS, by: "", open: [], parent: run.id });
  return [
    run.parent && link(pageOf({ id: run.parent }), `in ${run.parent_name ?? run.parent}`),
    run.child_count > 0 && link(children, counted(run.child_count, "child run")),
  ];
}

function shownValue(value, name, isMetric) {
  if (value === undefined) return "";
  if (!isMetric) return cut(String(value));
  return el("span", { class: Number.isFinite(Number(value)) ? null : "bad", title: value }, formatMetric(name, value));
}

// In the order shown. `first` is the sort that a first click gives.
export function columnsOf(chosen) {
  const plain = (field, title, cell, figure = false) => ({ field, title, cell, figure, first: figure ? `-${field}` : field });
  return [
    plain("name", "Run", (run, best) => [
      el("span", { class: "named" }, el("a", { class: "cut", href: pageOf(run), title: run.name }, run.name), mark(run, best)),
      run.id !== run.name && cut(run.id, "under code"),
      ...family(run),
    ]),
    plain("state", "State", (run) => [
      stateBadge(run.state),
      run.attempt_count > 1 && el("span", { class: "under" }, `${run.attempt_count} attempts`),
    ]),
    plain("pipeline", "Pipeline", ({ task }) => task && [cut(task.pipeline), cut(task.pipeline_run, "under")]),
    plain("task", "Task", ({ task }) => task && cut(task.task)),
    { ...plain("start", "Started", (run) => started(run.last_started_at)), first: "-start" },
    plain("duration", "Duration", (run) => formatDuration(run.duration), true),
    plain("step", "Step", (run) => run.step?.toLocaleString(), true),
    ...chosen.map((field) => {
      const [kind, title] = splitField(field);
      return { field, title, kind, figure: true, first: field, cell: (run) => shownValue(valueIn(run, field), title, kind === "metric") };
    }),
    plain("failure", "Failure cause", (run) => run.failure && cut(run.failure, "failure")),
  ];
}

export function headRow(columns, sort) {
  const cells = columns.map(({ field, title, kind, figure, first }) => {
    const order = { [field]: "ascending", [`-${field}`]: "descending" }[sort];
    const next = { ascending: `-${field}`, descending: field }[order] ?? first;
    const label = [kind === "config" && el("span", { class: "under" }, "config "), cut(title)];
    const button = el("button", { type: "button", "data-do": "sort", "data-value": next }, el("span", {}, label));
    return el("th", { scope: "col", "data-key": field, "aria-sort": order, class: figure && "figure" }, button);
  });
  const all = el("input", { type: "checkbox", id: "tick-all", "aria-label": "Tick all runs on this page" });
  return el("tr", {}, el("th", { class: "tick" }, all), cells);
}

export function runRow(run, columns, group) {
  const tick = el("input", { type: "checkbox", "data-run": run.id, "aria-label": `Tick ${run.name}` });
  const cells = columns.map(({ field, figure, cell }) =>
    el("td", { "data-key": field, class: figure && "figure" }, cell(run, group?.best?.id)),
  );
  return el("tr", { "data-key": `run ${run.id}`, class: "run" }, el("td", { class: "tick" }, el("label", {}, tick)), cells);
}

// `members` is the API's list of its runs, if it is open.
export function groupRows(group, members, columns, { by, metric }) {
  const across = (...content) => el("td", { colspan: columns.length + 1 }, el("div", { class: "across" }, content));
  const opener = { type: "button", class: "opener", "data-do": "open", "data-value": group.id, "aria-expanded": String(Boolean(members)) };
  const board = address("tensorboard", { pipeline_run_of: segment(group.newest.id) });
  const best = group.best && [
    el("span", { class: "quiet" }, `Best ${metric} `),
    el("strong", {}, formatMetric(metric, group.best.last_metrics[metric])),
    el("span", { class: "quiet" }, group.goal === "max" ? " (highest)" : " (lowest)"),
    " ",
    el("a", { class: "cut", href: pageOf(group.best), title: group.best.name }, group.best.name),
    ...(group.best.state === "succeeded" ? [] : [" ", stateBadge(group.best.state)]),
  ];
  const head = across(
    el("button", opener, cut(group.name)),
    el("span", { class: "quiet" }, counted(group.total, "run")),
    el("span", { class: "tally" }, STATES.filter((state) => group.states[state]).map((state) =>
      el("span", { class: `state ${state}` }, `${group.states[state].toLocaleString()} ${state}`),
    )),
    el("span", { class: "winner" }, best),
    el("span", { class: "quiet" }, started(group.newest.last_started_at)),
    by === "pipeline_run" && el("a", { class: "button small", href: board, "aria-label": `TensorBoard of ${group.name}` }, "TensorBoard"),
  );
  const rows = [el("tr", { class: "group", "data-key": `group ${group.id}` }, head)];
  rows.push(...(members?.runs ?? []).map((run) => runRow(run, columns, group)));
  if (members && members.total > members.runs.length) {
    const link = el("a", { href: addressWith({ by: "", open: [], group: group.id }) }, `Show all ${counted(members.total, "run")}`);
    rows.push(el("tr", { class: "rest", "data-key": `rest ${group.id}` }, across(link)));
  }
  return rows;
}
