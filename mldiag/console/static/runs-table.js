// The rows of the runs table, as elements.
import { address, segment } from "./api.js";
import { el, stateBadge } from "./dom.js";
import { counted, formatCount } from "./format.js";
import { formatMetric, pageOf, pipelinePage, pipelineRunPage, started, titleOf } from "./runs-cells.js";
import { shortPipelineRun } from "./runs-names.js";
import { LIMITS } from "./runs-ticks.js";
import { addressWith } from "./runs-view.js";

export const STATES = ["running", "succeeded", "failed", "lost", "cancelled", "skipped"];

export function headRow(columns, sort) {
  const cells = columns.map(({ field, title, kind, figure, first }) => {
    const order = { [field]: "ascending", [`-${field}`]: "descending" }[sort];
    const next = { ascending: `-${field}`, descending: field }[order] ?? first;
    const label = el("span", {}, kind === "config" && el("span", { class: "under" }, "config "), el("span", { class: "wraps", title }, title));
    const content = first ? el("button", { type: "button", "data-do": "sort", "data-value": next }, label) : label;
    return el("th", { scope: "col", "data-key": field, "aria-sort": order, class: figure && "figure" }, content);
  });
  const all = el("input", { type: "checkbox", id: "tick-all", "aria-label": "Tick all runs on this page" });
  return el("tr", {}, el("th", { class: "tick" }, all), cells);
}

// `around` is what a cell needs to know of the rest of the table. On a phone, data-title names a cell in its run's card.
export function runRow(run, columns, around) {
  const tick = el("input", { type: "checkbox", "data-run": run.id, "aria-label": `Tick ${titleOf(run)}` });
  const cells = columns.map(({ field, title, kind, figure, cell }) =>
    el("td", { "data-key": field, "data-title": title, "data-kind": kind, class: figure && "figure" }, [cell(run, around)].flat().filter(Boolean)),
  );
  return el("tr", { "data-key": `run ${run.id}`, class: "run" }, el("td", { class: "tick" }, el("label", {}, tick)), cells);
}

function groupLinks(group, by) {
  const link = (text, href) => el("a", { class: "button small", href, "aria-label": `${text}: ${group.name}` }, text);
  const { task, id, deleted_at: deletedAt } = group.newest;
  if (deletedAt !== null) return [];
  if (by === "sweep") return link("Plot sweep", address("sweep", { group: group.id }));
  const tooMany = group.total > LIMITS.tensorboard && !group.newest.parent; // child runs do not count there
  return [
    link("Timeline", pipelineRunPage(task)),
    link("History", pipelinePage(task)),
    tooMany
      ? el("button", { type: "button", class: "button small", disabled: true, title: `A TensorBoard shows at most ${LIMITS.tensorboard} runs.` }, "TensorBoard")
      : link("TensorBoard", address("tensorboard", { pipeline_run_of: segment(id) })),
  ];
}

// `members` is the API's list of its runs, if it is open.
export function groupRows(group, members, columns, around) {
  const { by, metric, shorten } = around;
  const across = (...content) => el("td", { colspan: columns.length + 1 }, el("div", { class: "across" }, content));
  const opener = { type: "button", class: "opener", "data-do": "open", "data-value": group.id, "aria-expanded": String(Boolean(members)), title: group.name };
  const best = group.best && [
    el("span", { class: "quiet" }, `Best ${metric} `),
    el("strong", {}, formatMetric(group.best, metric)),
    el("span", { class: "quiet" }, group.goal === "max" ? " (highest)" : " (lowest)"),
    " ",
    el("a", { href: pageOf(group.best), title: titleOf(group.best) }, shorten(group.best.name)),
    ...(group.best.state === "succeeded" ? [] : [" ", stateBadge(group.best.state)]),
  ];
  const head = across(
    el("div", { class: "about" },
      el("button", opener, shortPipelineRun(group.name)),
      el("div", { class: "summary" },
        el("span", { class: "quiet" }, counted(group.total, "run")),
        STATES.filter((state) => group.states[state]).map((state) => el("span", { class: `state ${state}` }, `${formatCount(group.states[state])} ${state}`)),
        el("span", {}, el("span", { class: "winner" }, best), " ", by === "sweep" && el("span", { class: "quiet" }, group.best?.label)),
      ),
    ),
    el("span", { class: "quiet" }, started(group.newest.last_started_at)),
    el("span", { class: "actions" }, groupLinks(group, by)),
  );
  const rows = [el("tr", { class: "group", "data-key": `group ${group.id}` }, head)];
  rows.push(...(members?.runs ?? []).map((run) => runRow(run, columns, { ...around, best: group.best?.id })));
  if (members && members.total > members.runs.length) {
    const link = el("a", { href: addressWith({ by: "", open: [], group: group.id }) }, `Show all ${counted(members.total, "run")}`);
    rows.push(el("tr", { class: "rest", "data-key": `rest ${group.id}` }, across(link)));
  }
  return rows;
}
