// Draws where hours went: in all, by day and by pipeline. `resource` is "machine" or "accelerator".
import { address } from "../api.js";
import { el } from "../dom.js";
import { counted, formatCount, formatDuration, formatShare } from "../format.js";
import { pathOfPipeline, pipelineRunLink } from "../links.js";
import { momentOf } from "./page.js";

const USES = {
  productive: ["Productive", "Training steps whose work was kept"],
  waiting: ["Waiting", "Start-up, compiling, input, checkpoints and stalls"],
  failed: ["Failed", "Failed, lost or cancelled attempts, and work redone"],
  other: ["Other work", "Evaluation, profiling, time outside steps, and runs without steps"],
};
const SIGNS = { succeeded: "✓", failed: "✕", lost: "✕", cancelled: "■", running: "▶", skipped: "–" };
// A day in UTC is a date and no moment, so the user's time zone must not shift it.
const DATE = new Intl.DateTimeFormat([], { month: "short", day: "numeric", timeZone: "UTC" });

export const totalOf = (hours) => Object.values(hours).reduce((sum, each) => sum + each);

// Sums of hours are far too large for a duration's minutes and seconds.
export function formatHours(hours) {
  if (!hours || hours >= 0.99) return `${formatCount(hours < 100 ? +hours.toFixed(1) : Math.round(hours))} h`;
  return hours * 3600 < 59.5 ? formatDuration(hours * 3600) : `${Math.round(hours * 60)} min`;
}

const inWords = (hours) => Object.entries(USES).map(([use, [name]]) => `${name} ${formatHours(hours[use])}`).join(", ");

export function sized(element, share) {
  element.style.setProperty("--share", share.toFixed(4));
  return element;
}

function stack(hours, most, kind) {
  const total = totalOf(hours);
  const parts = Object.keys(USES).filter((use) => hours[use] > 0).map((use) => sized(el("span", { class: use }), hours[use] / total));
  return sized(el("div", { class: `stack ${kind}`, role: "img", title: inWords(hours), "aria-label": inWords(hours) }, parts), most ? total / most : 0);
}

export function hoursInAll(week, resource) {
  const hours = week[`${resource}_hours`];
  const total = totalOf(hours);
  const other = resource === "machine" ? "accelerator" : "machine";
  const besides = totalOf(week[`${other}_hours`]);
  return [
    el("h2", {}, `Where the ${resource} hours went`),
    el("p", { class: "total" }, el("b", {}, formatHours(total)),
      el("span", { class: "quiet" }, `in ${counted(week.runs, "run")}, ${besides ? `with ${formatHours(besides)} of ${other}s` : `without ${other}s`}`)),
    stack(hours, total, "whole"),
    el("dl", { class: "uses" }, Object.entries(USES).map(([use, [name, meaning]]) =>
      el("div", { class: use }, el("dt", {}, name),
        el("dd", {}, el("b", {}, formatHours(hours[use])), total > 0 && el("span", { class: "quiet" }, formatShare(hours[use] / total))),
        el("dd", { class: "quiet meaning" }, meaning)))),
  ];
}

export function hoursByDay(week, resource) {
  const days = week.days.map((day) => [DATE.format(Date.parse(day.date)), day[`${resource}_hours`]]);
  const most = Math.max(...days.map(([, hours]) => totalOf(hours)));
  return [
    el("h2", {}, "By day"),
    el("ol", { class: "days" }, days.map(([date, hours]) =>
      el("li", {}, el("div", { class: "column" }, totalOf(hours) > 0 && el("span", {}, formatHours(totalOf(hours))), stack(hours, most, "upright")), el("span", { class: "quiet" }, date)))),
  ];
}

function latestRuns({ pipeline, latest }) {
  const link = (run) => {
    const said = `${run.name}, ${momentOf(run.started_at)}: ${run.state}`;
    return el("a", { class: `sign ${run.state}`, href: pipelineRunLink(pathOfPipeline(pipeline), run.name), title: said, "aria-label": said }, SIGNS[run.state]);
  };
  return el("div", { class: "latest" }, latest.map(link).reverse());
}

export function hoursByPipeline(week, resource) {
  const rows = week.pipelines.map((each) => [each, each[`${resource}_hours`]]).sort(([, one], [, other]) => totalOf(other) - totalOf(one));
  const most = totalOf(rows[0][1]);
  const isAmbiguous = ({ name }) => week.pipelines.filter((each) => each.pipeline?.name === name).length > 1;
  const nameOf = ({ pipeline }) => pipeline
    ? [el("a", { href: address(pathOfPipeline(pipeline)) }, pipeline.name), isAmbiguous(pipeline) && el("span", { class: "quiet" }, ` ${pipeline.orchestrator}, ${pipeline.deployment}`)]
    : el("span", { class: "quiet" }, "Runs of no pipeline");
  const head = (text, kind) => el("th", { scope: "col", class: kind }, text);
  const shareOf = (hours, use) => el("td", { class: "figure optional" }, totalOf(hours) ? formatShare(hours[use] / totalOf(hours)) : "");
  return [
    el("h2", {}, "By pipeline"),
    el("div", { class: "scrolls" }, el("table", {},
      el("thead", {}, el("tr", {}, head("Pipeline"), head("Latest runs"), head("Last started", "roomy"), head("Hours", "figure"), head(el("span", { class: "unseen" }, "By use"), "spread"),
        ["Productive", "Waiting", "Failed"].map((text) => head(text, "figure optional")))),
      el("tbody", {}, rows.map(([each, hours]) => el("tr", {},
        el("td", { class: "pipeline-name" }, nameOf(each)), el("td", {}, latestRuns(each)),
        el("td", { class: "quiet whole roomy" }, each.latest.length ? momentOf(each.latest[0].started_at) : ""),
        el("td", { class: "figure" }, formatHours(totalOf(hours))), el("td", { class: "spread" }, stack(hours, most, "thin")),
        ["productive", "waiting", "failed"].map((use) => shareOf(hours, use))))))),
  ];
}
