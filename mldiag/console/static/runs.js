// The runs table: asks the API for the view in the URL, and keeps it current.
import { address, get, poll, segment } from "./api.js";
import { showProblem } from "./dom.js";
import { counted, formatCount } from "./format.js";
import { columnsOf, defaultFields, expendable, shorteners } from "./runs-columns.js";
import { drawControls, drawIndexState, drawNothing, drawWrongView } from "./runs-controls.js";
import { askForColumns, askForFilter } from "./runs-dialogs.js";
import { askForTags, askToDelete, restore } from "./runs-edits.js";
import { askToExport } from "./runs-export.js";
import { patchChildren, patchText } from "./runs-patch.js";
import { groupRows, headRow, runRow } from "./runs-table.js";
import { drawTicks, essentials, ticked, tickState } from "./runs-ticks.js";
import { addressWith, currentView, filtersOf, NO_FILTERS, toggled } from "./runs-view.js";

const [RUNS, GROUPS, MEMBERS] = [50, 20, 25];
const byId = (id) => document.getElementById(id);
const [list, search] = [byId("list"), byId("search")];
const [scroller, footer] = [list.querySelector(".scrolls"), list.querySelector("footer")];

let fields = { pipelines: {}, tasks: {}, metrics: {}, config: {}, tags: {} };
let fieldsAsOf = null;
let shown = null; // the last answer
let layout = { asOf: null, columns: [], dropped: [] };
let pendingRequest = null;
let typing = 0;

async function ask(view, signal) {
  const [filters, sort] = [filtersOf(view), view.sort];
  const answer = await get("runs", { ...filters, sort, limit: RUNS, offset: view.by ? 0 : (view.page - 1) * RUNS }, signal);
  const usual = defaultFields(view, answer);
  const asOf = JSON.stringify([answer.states, usual.metrics, view.deleted, answer.runs.map((run) => run.tags), Math.floor(Date.now() / 30_000)]);
  if (asOf !== fieldsAsOf) [fields, fieldsAsOf] = [await get("run-fields", { deleted: view.deleted }, signal), asOf];
  const found = { ...answer, view, usual, newest: answer.runs, metric: view.best || usual.metrics[0] || "" };
  if (!view.by) return found;

  const ranking = { by: view.by, best: found.metric, goal: view.goal };
  const { groups, more } = await get("run-groups", { ...filters, ...ranking, limit: GROUPS, offset: (view.page - 1) * GROUPS }, signal);
  const members = await Promise.all(
    groups.map(({ id }) => view.open.includes(id) && get("runs", { ...filters, group: id, sort, limit: MEMBERS }, signal)),
  );
  return { ...found, groups, more, members, runs: members.flatMap((each) => each.runs ?? []) };
}

// Draws the rows with as many of the default columns as there is room for.
function drawRows({ view, usual, groups, members, runs, newest, metric }) {
  const wanted = columnsOf(view, usual, runs.length ? runs : newest);
  const spare = expendable(view, usual).filter((field) => wanted.some((column) => column.field === field));
  const asOf = JSON.stringify([location.search, list.clientWidth, wanted.map(({ field }) => field)]);
  const short = shorteners([...runs, ...(groups ?? []).map((group) => group.best ?? group.newest)]);
  for (let count = asOf === layout.asOf ? layout.dropped.length : 0; count <= spare.length; count++) {
    const dropped = spare.slice(0, count);
    const columns = wanted.filter(({ field }) => !dropped.includes(field));
    const around = { ...short, by: view.by, metric, failureUnderName: dropped.includes("failure") };
    const rows = groups
      ? groups.flatMap((group, at) => groupRows(group, members[at] || null, columns, around))
      : runs.map((run) => runRow(run, columns, around));
    patchChildren(list.querySelector("thead"), [headRow(columns, view.sort || "-start")]);
    patchChildren(list.querySelector("tbody"), rows);
    list.classList.toggle("tight", count > 2 || dropped.includes("failure"));
    layout = { asOf, columns: columns.map(({ field }) => field), dropped };
    if (scroller.scrollWidth <= scroller.clientWidth) break;
  }
  drawTicks(runs, Boolean(view.deleted));
}

// The query for /sweep, for a list whose runs are all of one sweep or name.
function sweepOf(runs, total) {
  if (runs[0].sweep_group) return { group: runs[0].sweep_group };
  return total > 1 && total === runs.length && { run: runs.map((run) => segment(run.id)) };
}

function draw(view, found) {
  const { groups, runs, total, metric } = (shown = found);
  const isEmpty = !(groups ?? runs).length;
  scroller.hidden = footer.hidden = isEmpty;
  byId("nothing").hidden = !isEmpty;
  drawRows(found);
  if (isEmpty) drawNothing(view, found);
  const plotted = !groups && !view.deleted && found.varying_config.length > 0 && sweepOf(runs, total);
  Object.assign(byId("plot"), { hidden: !plotted, href: address("sweep", plotted || {}) });

  const skipped = (view.page - 1) * (groups ? GROUPS : RUNS);
  const range = `${formatCount(skipped + 1)}–${formatCount(skipped + (groups ?? runs).length)}`;
  const noun = view.by === "sweep" ? "Sweep" : "Pipeline run";
  patchText(byId("count"), groups ? `${noun}s ${range}. Runs outside any are not shown.` : `${range} of ${counted(total, "run")}`);
  const [previous, next] = footer.querySelectorAll("button");
  previous.disabled = view.page === 1;
  next.disabled = groups ? !found.more : skipped + runs.length >= total;
  drawControls(view, fields, found.states, metric);
  drawIndexState(found.index);
}

function tick(runs, on) {
  for (const run of runs) on ? ticked.set(run.id, essentials(run)) : ticked.delete(run.id);
  history.replaceState(tickState(), "");
  drawTicks([], Boolean(currentView().deleted));
}

function afterChange() {
  tick([], false);
  show();
}

// Only the newest request is drawn. Throws if the console does not answer.
async function load() {
  pendingRequest?.abort();
  const [view, mine] = [currentView(), (pendingRequest = new AbortController())];
  try {
    draw(view, await ask(view, mine.signal));
    showProblem(byId("error"), null);
  } catch (error) {
    if (!error.status) throw error;
    showProblem(byId("error"), error);
    if (error.status === 400) {
      scroller.hidden = footer.hidden = true;
      byId("nothing").hidden = false;
      drawControls(view, fields, {}, "");
      drawWrongView();
    }
  } finally {
    if (pendingRequest === mine) {
      pendingRequest = null;
      list.removeAttribute("aria-busy");
    }
  }
}

function show() {
  if (!typing) search.value = currentView().search;
  list.setAttribute("aria-busy", "true");
  load().catch((error) => error.name !== "AbortError" && showProblem(byId("error"), error));
}

function go(changes, how = "pushState") {
  const url = addressWith(changes);
  if (url.href !== location.href) history[how](tickState(), "", url);
  show();
}

const without = (key) => (value, view) => go({ [key]: toggled(view[key], value) });
const ACTIONS = {
  sort: (sort, view) => go({ sort: sort === "-start" ? "" : sort, page: view.by ? view.page : 1 }),
  state: (state, view) => go({ state: state ? toggled(view.state, state) : [] }),
  open: (id, view) => go({ open: toggled(view.open, id), page: view.page }, "replaceState"),
  page: (step, view) => {
    go({ page: Math.max(1, view.page + Number(step)) });
    if (list.getBoundingClientRect().top < 0) list.scrollIntoView();
  },
  "first-page": () => go({}),
  "drop-where": without("where"),
  "drop-pipeline": without("pipeline"),
  "drop-task": without("task"),
  "drop-tag": without("tag"),
  tag: (tag, view) => go({ tag: [...new Set([...view.tag, tag])] }),
  "drop-parent": () => go({ parent: "" }),
  "drop-group": () => go({ group: "" }),
  unfilter: () => go(NO_FILTERS),
  ungroup: () => go({ by: "", open: [] }),
  untick: () => tick([...ticked.values()], false),
  filter: () => askForFilter(fields, shown?.runs ?? [], go),
  columns: () => {
    const moved = layout.dropped.filter((field) => field === "failure"); // it is still shown, under the name
    askForColumns(fields, [...layout.columns, ...moved], layout.dropped.filter((field) => field !== "failure"), go);
  },
  export: (what) => shown && askToExport(shown.view, shown, what),
  tags: () => askForTags(Object.keys(fields.tags), afterChange),
  delete: () => askToDelete(afterChange),
  restore: () => restore([...ticked.values()], afterChange),
  "restore-one": (id) => restore(shown.runs.filter((run) => run.id === id).map(essentials), afterChange),
  dismiss: () => (byId("outcome").hidden = true),
  "default-columns": (_, view) => {
    byId("columns-dialog").close();
    go({ column: [], hide: [], show: [], page: view.page });
  },
  close: () => document.querySelector("dialog[open]").close(),
};

addEventListener("click", ({ target }) => {
  const { do: action, value } = target.closest("[data-do]:not([aria-disabled=true])")?.dataset ?? {};
  ACTIONS[action]?.(value, currentView());
});
list.addEventListener("change", ({ target }) => {
  tick(shown.runs.filter((run) => target.id === "tick-all" || run.id === target.dataset.run), target.checked);
});
for (const key of ["pipeline", "task", "tag", "best", "goal"]) byId(key).onchange = () => go({ [key]: byId(key).value });
byId("by").onchange = () => go({ by: byId("by").value, open: [], group: "", best: "", goal: "" });
search.oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    // One entry in the history for a search, not one for each letter.
    go({ search: search.value }, currentView().search && search.value ? "replaceState" : "pushState");
    typing = 0;
  }, 200);
};
addEventListener("keydown", (event) => {
  const busy = event.target.closest("input:not([type=checkbox]), select, dialog");
  if (event.key !== "/" || busy || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  search.focus();
});
addEventListener("popstate", show);
addEventListener("resize", () => shown && drawRows(shown));

show();
poll(Number(list.dataset.interval), async () => {
  if (!pendingRequest) await load();
});
