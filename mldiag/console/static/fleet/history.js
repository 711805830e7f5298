// The page of a pipeline over time.
import { get } from "../api.js";
import { counted } from "../format.js";
import { showDetail } from "./detail.js";
import { cellKey, gridOf, keyOf, moveWithArrows } from "./grid.js";
import { pipelineRunLink } from "../links.js";
import { notableNights } from "./notable.js";
import { dayOf, keepDrawing, part, redraw, showProgress, withKey } from "./page.js";

const [COLUMNS, FIRST_INSTANCES, MOST_INSTANCES] = [20, 50, 1024];
const page = part("pipeline").dataset.page;
const wanted = new Map(); // how many instances each unfolded task shows
const offsetNow = () => Math.min(1e7, Math.max(0, Number.parseInt(new URLSearchParams(location.search).get("offset"), 10) || 0));
let [shown, showsAllNights, opened] = [null, false, null];

async function load() {
  const query = { offset: offsetNow(), limit: COLUMNS };
  const instancesOf = async ([task, instances]) => [task, await get(page, { ...query, task, instances })];
  const [found, ...answers] = await Promise.all([get(page, query), ...[...wanted].map(instancesOf)]);
  // A pipeline run may have begun between the requests, so cells are matched by its name.
  const unfolded = answers.map(([task, own]) => {
    const places = found.pipeline_runs.map(({ name }) => own.pipeline_runs.findIndex((each) => each.name === name));
    return [task, { ...own, tasks: own.tasks.map((row) => ({ ...row, task, cells: places.map((at) => row.cells[at] ?? null) })) }];
  });
  return { ...found, offset: query.offset, unfolded: new Map(unfolded) };
}

function draw(found) {
  const columns = found.pipeline_runs;
  if (!columns.length && found.offset) return turnTo(0, "replaceState");
  const isAnotherPage = shown?.offset !== found.offset || !shown.pipeline_runs.length;
  shown = found;
  showProgress(found.index, found.unread > 0 && `Comparing speeds: ${counted(found.unread, "run")} still to be read.`);
  part("nothing").hidden = columns.length > 0 || found.index.progress !== null;
  part("notable").hidden = part("history").hidden = !columns.length;
  part("all-runs").hidden = !columns.length;
  part("latest").hidden = !columns.length || found.offset > 0;
  if (!columns.length) return;
  part("latest").href = pipelineRunLink(page, columns[0].name);
  part("span").textContent = [...new Set([columns.at(-1), columns[0]].map((each) => dayOf(each.started_at)))].join(" to ");
  part("older").disabled = !found.has_older;
  part("newer").disabled = !found.offset;
  part("older").parentElement.hidden = !found.has_older && !found.offset;
  redraw(part("notable"), notableNights(page, found, showsAllNights, toggleNights));
  part("grid").classList.toggle("crowded", columns.length > 10);
  redraw(part("grid"), gridOf(page, found, found.unfolded));
  redraw(part("key"), keyOf(part("grid")));
  if (isAnotherPage) part("grid-box").scrollLeft = part("grid-box").scrollWidth;
}

function toggleNights() {
  showsAllNights = !showsAllNights;
  draw(shown);
}

function turnTo(offset, how = "pushState") {
  history[how](null, "", offset > 0 ? `?offset=${offset}` : location.pathname);
  refresh();
}

function open(button) {
  for (const row of [...shown.tasks, ...[...shown.unfolded.values()].flatMap((own) => own.tasks)]) {
    const at = shown.pipeline_runs.findIndex((column) => cellKey(row, column) === button.dataset.key);
    if (at >= 0) showDetail(button, page, row, shown.pipeline_runs[at], row.cells[at]);
  }
  opened = button.dataset.key;
}

const refresh = keepDrawing(load, draw);
moveWithArrows(part("grid"));
part("grid").addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (!button) return;
  const { fold, more } = button.dataset;
  if (button.matches(".cell")) return open(button);
  if (more !== undefined) wanted.set(more, Math.min(MOST_INSTANCES, 4 * wanted.get(more)));
  else if (!wanted.delete(fold)) wanted.set(fold, FIRST_INSTANCES);
  refresh();
});
// The grid may have been drawn again since, and the browser would then have nothing to give the focus back to.
part("detail").addEventListener("toggle", ({ newState }) => {
  if (newState === "closed" && document.activeElement === document.body) withKey(opened)?.focus({ preventScroll: true });
});
part("older").addEventListener("click", () => turnTo(offsetNow() + COLUMNS));
part("newer").addEventListener("click", () => turnTo(offsetNow() - COLUMNS));
addEventListener("popstate", refresh);
