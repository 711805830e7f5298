// The card that opens beside a cell, with its figures and where it leads.
import { el, prose, stateBadge } from "../dom.js";
import { formatDuration, formatSeconds } from "../format.js";
import { comparisonLink, pipelineRunLink, runLink } from "../links.js";
import { countsInWords, instanceName, sizeOf, verdictOf } from "./marks.js";
import { momentOf, part } from "./page.js";

const MARGIN = 8; // pixels

export function showDetail(button, page, row, column, cell) {
  const { run } = cell;
  const facts = [
    ["Started", momentOf(run.started_at)],
    ["Step time", run.step_time && formatSeconds(run.step_time)],
    ["Duration", run.duration !== null && formatDuration(run.duration)],
    ["Attempts", run.attempt_count > 1 && String(run.attempt_count)],
    ["Pipeline run", column.name],
  ].filter(([, value]) => value);
  const link = (href, text, kind = "") => el("a", { class: `button small ${kind}`, href }, text);
  const box = part("detail");
  box.replaceChildren(el("div", {},
    el("h2", { id: "detail-title" }, el("span", {}, row.task ? row.name : instanceName(row.name, run)), stateBadge(run.state)),
    sizeOf(cell) > 1 && el("p", { class: "quiet" }, `The most notable of ${countsInWords(cell)}.`),
    el("p", {}, prose(verdictOf(run))),
    run.speed?.changes.length > 0 && el("p", { class: "changes" }, el("span", { class: "quiet" }, "What changed:"), run.speed.changes.map((change) => el("code", {}, change))),
    el("dl", { class: "facts" }, facts.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)])),
    el("div", { class: "actions" },
      link(runLink(run.id), "Open the run", "primary"), link(comparisonLink(run), "Compare"), link(pipelineRunLink(page, column.name), "Pipeline run"))));
  box.showPopover();
  const [at, own] = [button.getBoundingClientRect(), box.getBoundingClientRect()];
  const left = Math.min(at.left + at.width / 2 - own.width / 2, document.documentElement.clientWidth - own.width - MARGIN);
  const top = at.bottom + own.height + 2 * MARGIN < innerHeight ? at.bottom + MARGIN : at.top - own.height - MARGIN;
  Object.assign(box.style, { left: `${Math.max(MARGIN, left) + scrollX}px`, top: `${Math.max(MARGIN, top) + scrollY}px` });
  box.querySelector("a").focus({ preventScroll: true });
}
