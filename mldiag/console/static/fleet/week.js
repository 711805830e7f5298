// The page of all pipelines.
import { get } from "../api.js";
import { counted } from "../format.js";
import { costsOf } from "./costs.js";
import { hoursByDay, hoursByPipeline, hoursInAll, totalOf } from "./hours.js";
import { keepDrawing, part, redraw, showProgress } from "./page.js";

const [FIRST_RUNS, MOST_RUNS] = [5, 500];
const wanted = new Map(); // how many runs each unfolded cause or finding shows
let shown;

async function runsBehind([key, limit]) {
  const [, kind, name] = key.match(/^(\w+)(?: (.*))?$/s);
  if (name === undefined) return [key, null];
  return [key, { ...(await get("pipeline-costs", { kind, name, limit: Math.min(MOST_RUNS, limit + 1) })), limit }];
}

async function load() {
  const [week, ...unfolded] = await Promise.all([get("pipelines"), ...[...wanted].map(runsBehind)]);
  return { ...week, unfolded: new Map(unfolded) };
}

function draw(week) {
  shown = week;
  showProgress(week.index,
    week.unread > 0 && `Adding up the hours: ${counted(week.unread, "run")} still to be read.`,
    week.unreadable > 0 && `The hours of ${counted(week.unreadable, "run")} are left out, since the data cannot be read.`);
  part("nothing").hidden = week.pipelines.length > 0 || week.index.progress !== null;
  part("week").hidden = !week.pipelines.length;
  const hasAccelerators = totalOf(week.accelerator_hours) > 0;
  part("resources").hidden = !hasAccelerators;
  if (!week.pipelines.length) return;
  const resource = hasAccelerators && new URLSearchParams(location.search).get("hours") === "accelerator" ? "accelerator" : "machine";
  for (const button of part("resources").children) button.ariaPressed = String(button.dataset.resource === resource);
  redraw(part("hours"), hoursInAll(week, resource));
  redraw(part("days"), hoursByDay(week, resource));
  redraw(part("causes"), costsOf("cause", week.causes, resource, week.unfolded));
  redraw(part("findings"), costsOf("finding", week.findings, resource, week.unfolded));
  redraw(part("pipelines"), hoursByPipeline(week, resource));
}

const refresh = keepDrawing(load, draw);
document.querySelector("main").addEventListener("click", ({ target }) => {
  const { resource, fold, more } = target.closest("button")?.dataset ?? {};
  if (resource) {
    history.replaceState(null, "", resource === "machine" ? location.pathname : `?hours=${resource}`);
    draw(shown);
  } else if (more ?? fold) {
    if (more) wanted.set(more, Math.min(MOST_RUNS, 5 * wanted.get(more)));
    else if (!wanted.delete(fold)) wanted.set(fold, FIRST_RUNS);
    refresh();
  }
});
