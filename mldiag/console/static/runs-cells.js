// The cells of the runs table, as elements. Buttons say what they do in data-do.
import { address, segment } from "./api.js";
import { el, prose, stateBadge } from "./dom.js";
import { counted, formatNumber, formatTime, formatValue } from "./format.js";
import { pathOfPipeline, pipelineRunLink, runLink } from "./links.js";
import { shortPipelineRun } from "./runs-names.js";
import { addressWith, NO_FILTERS } from "./runs-view.js";

const ALERTS = { non_finite_loss: "non-finite loss" };

export const pageOf = (run, rest = "") => runLink(run.id, rest);
export const titleOf = (run) => (run.label ? `${run.name} (${run.label})` : run.name);
const pipelinePath = (task) => pathOfPipeline({ ...task, name: task.pipeline });
export const pipelinePage = (task) => address(pipelinePath(task));
export const pipelineRunPage = (task) => pipelineRunLink(pipelinePath(task), task.pipeline_run);
export const formatMetric = (run, name) => formatValue(run.last_metrics[name], run.units[name]);

// Lets a name wrap between its words, and not in the middle of one.
const breakable = (text) => text.split(/(?<=[._/])(?![._/\d])/).flatMap((part, at) => (at ? [el("wbr"), part] : part));

export function started(seconds) {
  const date = new Date(seconds * 1000);
  if (Number.isNaN(date.getTime())) return String(seconds);
  const thisYear = formatTime(seconds, { year: "numeric" }) === formatTime(Date.now() / 1000, { year: "numeric" });
  const day = { year: thisYear ? undefined : "numeric", month: "short", day: "numeric" };
  return el("time", { datetime: date.toISOString(), title: formatTime(seconds) }, el("span", {}, formatTime(seconds, day)), " ", el("span", {}, formatTime(seconds, { timeStyle: "short" })));
}

const labelOf = (run) =>
  run.label && el("span", { class: "label", title: run.label }, run.label.split(/(?<=,) /).map((part) => [el("span", {}, part), " "]));

export const failureOf = (run) =>
  run.failure && el("a", { class: "failure", href: pageOf(run, "#verdict"), title: run.failure }, prose(run.failure));

export function nameCell(run, { best, shorten, failureUnderName }) {
  const link = (href, text) => el("a", { class: "under cut", href, title: text }, text);
  const children = addressWith({ ...NO_FILTERS, by: "", open: [], parent: run.id });
  const tag = (name) =>
    el("button", { type: "button", class: "tag", "data-do": "tag", "data-value": name, title: `Show only the runs tagged ${name}` }, name);
  const needsId = !run.label && !run.task && !run.parent && run.id !== run.name;
  return [
    el("span", { class: "named" },
      el("a", { href: pageOf(run), title: run.id === run.name ? run.name : `${run.name}\n${run.id}` }, breakable(shorten(run.name))),
      run.id === best && el("span", { class: "mark best" }, "best"),
    ),
    labelOf(run),
    needsId && el("span", { class: "under cut code", title: run.id }, run.id),
    run.parent && link(pageOf({ id: run.parent }), `in ${run.parent_name ?? run.parent}`),
    run.child_count > 0 && link(children, counted(run.child_count, "child run")),
    run.note && el("span", { class: "under cut note", title: run.note }, run.note.slice(0, 200)),
    run.tags.length > 0 && el("span", { class: "run-tags" }, run.tags.map(tag)),
    failureUnderName && failureOf(run),
  ];
}

export function stateCell(run) {
  const loss = run.non_finite_loss;
  const chart = address(`runs/${segment(run.id)}/charts`, { filter: loss });
  return [
    stateBadge(run.state, loss !== null),
    loss !== null && el("a", { class: "under bad", href: chart, title: loss }, `loss is ${formatNumber(run.last_metrics[loss])}`),
    run.attempt_count > 1 && el("span", { class: "under" }, `${run.attempt_count} attempts`),
  ];
}

export const hasMarks = (run) => Boolean(run.alerts.length || run.finding || run.profile_count);

export function marksCell(run) {
  const mark = (kind, rest, text, title) => el("a", { class: `mark is-${kind}`, href: pageOf(run, rest), title }, text);
  const alerts = run.alerts.map((kind) => ALERTS[kind] ?? kind.replaceAll("_", " ")).join(", ");
  return hasMarks(run) && el("span", { class: "run-marks" },
    run.alerts.length > 0 && mark("alert", "#alerts", counted(run.alert_count, "alert"), alerts),
    run.finding && mark("finding", "/speed", run.finding_title, run.finding.replaceAll("`", "")),
    run.profile_count > 0 && mark("profile", "/sessions", counted(run.profile_count, "profile")),
  );
}

export function pipelineCell({ task }, shortenPipeline, shortenRun) {
  return task && [
    el("a", { href: pipelinePage(task), title: task.pipeline }, shortenPipeline(task.pipeline)),
    el("a", { class: "under", href: pipelineRunPage(task), title: task.pipeline_run }, shortenRun(pipelineRunOf(task))),
  ];
}

// Most of Airflow's runs are scheduled, so only the other kinds are named.
export const pipelineRunOf = (task) => shortPipelineRun(task.pipeline_run).replace(/^scheduled__(?=\d)/, "");
export const shortened = (text, shorten) => el("span", { title: text }, shorten(text));

export function metricCell(run, name) {
  if (!Object.hasOwn(run.last_metrics, name)) return null;
  const value = run.last_metrics[name];
  return el("span", { class: Number.isFinite(Number(value)) ? null : "bad", title: value }, formatMetric(run, name));
}

export function deletedCell(run) {
  const hours = (run.restorable_until - Date.now() / 1000) / 3600;
  const left = hours >= 24 ? counted(Math.round(hours / 24), "day") : hours >= 1 ? counted(Math.floor(hours), "hour") : "Under an hour";
  const restore = { type: "button", class: "button small", "data-do": "restore-one", "data-value": run.id, "aria-label": `Restore ${titleOf(run)}` };
  return el("span", { class: "restoring" },
    el("span", { title: `Deleted ${formatTime(run.deleted_at)}` }, hours > 0 ? `${left} left` : "Due for removal"),
    run.may_edit && el("button", restore, "Restore"),
  );
}
