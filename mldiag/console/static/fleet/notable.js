// Says in words which pipeline runs stand out, and what was new in each.
import { el, prose } from "../dom.js";
import { counted, formatCount } from "../format.js";
import { comparisonLink, pipelineRunLink, runLink } from "../links.js";
import { MARKS, changeInWords, failureInWords, failuresIn, instanceName, sizeOf } from "./marks.js";
import { momentOf } from "./page.js";

const [SHOWN_NIGHTS, SHOWN_TASKS, SHOWN_CHANGES] = [3, 3, 5];
const WEIGHTS = { slower: 3, failed: 2, lost: 2, faster: 1 };
const hasFailed = (cell) => Boolean(cell && failuresIn(cell));
const failedAlike = (one, other) => hasFailed(one) && hasFailed(other) && one.run.failure === other.run.failure;

// A failure that repeats is told once, at its first run. Cells have the newest first.
function eventsAt(tasks, at) {
  const events = tasks.flatMap(({ name, cells }) => {
    if (!WEIGHTS[cells[at]?.run.mark] || failedAlike(cells[at], cells[at + 1])) return [];
    let repeats = 0;
    while (failedAlike(cells[at], cells[at - repeats - 1])) repeats += 1;
    return [{ name, cell: cells[at], run: cells[at].run, repeats, isCurrent: repeats === at }];
  });
  return events.sort((one, other) => WEIGHTS[other.run.mark] - WEIGHTS[one.run.mark]);
}

function sentence({ name, cell, run, repeats }) {
  const [size, failed] = [sizeOf(cell), hasFailed(cell)];
  const count = failed ? failuresIn(cell) : cell.marks[run.mark];
  const link = el("a", { href: failed ? runLink(run.id, "#verdict") : comparisonLink(run) }, count > 1 ? name : instanceName(name, run));
  const among = count > 1 ? ` in ${formatCount(count)} of its ${formatCount(size)} instances` : "";
  const again = repeats ? `, and again in the next ${repeats > 1 ? `${repeats} runs` : "run"}` : "";
  const what = failed ? (run.mark === "lost" ? "was lost" : "failed") : `became ${run.mark}`;
  const how = failed ? failureInWords(run).replace(/\.$/, "") : changeInWords(run.speed) + (count > 1 ? " at most" : "");
  const sign = el("span", { class: `sign ${run.mark}`, "aria-hidden": "true" }, MARKS[run.mark][0]);
  return el("li", {}, sign, el("span", {}, link, ` ${what}${among}${again}`, how && [": ", prose(how)], "."));
}

function nightItem(page, { column, events }, isWhole) {
  const changes = [...new Set(events.flatMap(({ run }) => run.speed?.changes ?? []))];
  const [shown, listed] = isWhole ? [events, changes] : [events.slice(0, SHOWN_TASKS), changes.slice(0, SHOWN_CHANGES)];
  const isCompared = events.every(({ run }) => run.speed?.base);
  return el("li", {},
    el("div", { class: "when" },
      el("a", { href: pipelineRunLink(page, column.name) }, momentOf(column.started_at)),
      el("div", { class: "quiet cut", title: column.name }, column.name.replace(/^scheduled__/, ""))),
    el("div", {},
      el("ul", { class: "events" }, shown.map(sentence)),
      events.length > shown.length && el("p", { class: "quiet" }, `And ${counted(events.length - shown.length, "more task")}.`),
      changes.length > 0 && el("p", { class: "changes" }, el("span", { class: "quiet" }, "What changed:"),
        listed.map((change) => el("code", {}, change)), changes.length > listed.length && "…"),
      !changes.length && isCompared && el("p", { class: "quiet" }, "No change in code, packages, config or hardware was recorded.")));
}

export function notableNights(page, found, isWhole, toggle) {
  const all = found.pipeline_runs.map((column, at) => ({ column, events: eventsAt(found.tasks, at) }));
  const nights = all.filter(({ events }) => events.length);
  const runs = counted(all.length, "pipeline run");
  if (!nights.length) {
    const said = found.unread ? `No task failed in these ${runs}.` : `No task failed, and none was found to be slower or faster, in ${all.length > 1 ? `these ${runs}` : "this pipeline run"}.`;
    return [el("h2", {}, found.unread ? "No failures" : "Nothing stands out"), el("p", { class: "quiet" }, said)];
  }
  const weight = ({ events }) => Math.max(...events.map((each) => WEIGHTS[each.run.mark] + 3 * each.isCurrent));
  const weightiest = nights.toSorted((one, other) => weight(other) - weight(one)).slice(0, SHOWN_NIGHTS);
  const hasMore = nights.length > SHOWN_NIGHTS || nights.some(({ events }) => events.length > SHOWN_TASKS);
  const button = { class: "button small", type: "button", "data-key": "all-nights", "aria-expanded": String(isWhole), onclick: toggle };
  return [
    el("div", { class: "card-head" },
      el("h2", {}, "What stands out", el("span", { class: "quiet" }, `in ${nights.length} of ${runs}`)),
      hasMore && el("button", button, isWhole ? "Show fewer" : "Show all")),
    el("ol", { class: "nights" }, nights.filter((night) => isWhole || weightiest.includes(night)).map((night) => nightItem(page, night, isWhole))),
  ];
}
