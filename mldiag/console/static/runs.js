// The runs table: asks the API for the view in the URL, and keeps it current.
import { address, get, poll, segment } from "./api.js";
import { showProblem } from "./dom.js";
import { drawControls, drawIndexState, drawNothing, drawWrongView } from "./runs-controls.js";
import { askForColumns, askForFilter } from "./runs-dialogs.js";
import { patchChildren, patchText } from "./runs-patch.js";
import { columnsOf, counted, groupRows, headRow, runRow } from "./runs-table.js";
import { addressWith, currentView, filtersOf, NO_FILTERS, splitField, toggled } from "./runs-view.js";

const [RUNS, GROUPS, MEMBERS, DEFAULT_COLUMNS] = [50, 20, 25, 2];
const byId = (id) => document.getElementById(id);
const [list, search] = [byId("list"), byId("search")];
const [scroller, footer] = [list.querySelector(".scrolls"), list.querySelector("footer")];

const ticked = new Set(history.state?.ticked); // in the history, so that it is still there after "Back"
let fields = { pipelines: {}, tasks: {}, metrics: {}, config: {} };
let fieldsAsOf = null;
let shown = { runs: [], columns: [], metric: "" };
let defaults = { filters: null, metrics: [] };
let pendingRequest = null;
let typing = 0;

// The commonest metrics of the visible runs. Columns stay put until the filters change.
function defaultMetrics(view, runs) {
  const filters = JSON.stringify(filtersOf(view));
  const scores = new Map();
  const optimized = new Set(runs.flatMap((run) => Object.keys(run.goals)));
  for (const name of runs.flatMap((run) => Object.keys(run.last_metrics))) {
    const weight = /^(system|phase)\//.test(name) ? 0 : /^step_time/.test(name) ? 0.01 : /loss/i.test(name) ? 3 : 1;
    if (weight) scores.set(name, (scores.get(name) ?? 0) + (optimized.has(name) ? 4 : weight));
  }
  const ranked = [...scores.keys()].sort((a, b) => scores.get(b) - scores.get(a) || a.length - b.length);
  const kept = filters === defaults.filters ? defaults.metrics : [];
  defaults = { filters, metrics: [...new Set([...kept, ...ranked])].slice(0, DEFAULT_COLUMNS) };
  return defaults.metrics;
}

async function ask(view, signal) {
  const [filters, sort] = [filtersOf(view), view.sort];
  const answer = await get("runs", { ...filters, sort, limit: RUNS, offset: view.by ? 0 : (view.page - 1) * RUNS }, signal);
  const metrics = defaultMetrics(view, answer.runs);
  const asOf = JSON.stringify([answer.states, metrics, Math.floor(Date.now() / 30_000)]);
  if (asOf !== fieldsAsOf) [fields, fieldsAsOf] = [await get("run-fields", {}, signal), asOf];
  const sorted = sort.replace(/^-/, "");
  const columns = view.column.length ? view.column : [...metrics.map((name) => `metric.${name}`), sorted];
  const found = { ...answer, columns: [...new Set(columns)].filter((field) => splitField(field)[0]), metric: view.best || metrics[0] || "" };
  if (!view.by) return found;

  const ranking = { by: view.by, best: found.metric, goal: view.goal };
  const { groups, more } = await get("run-groups", { ...filters, ...ranking, limit: GROUPS, offset: (view.page - 1) * GROUPS }, signal);
  const members = await Promise.all(
    groups.map(({ id }) => view.open.includes(id) && get("runs", { ...filters, group: id, sort, limit: MEMBERS }, signal)),
  );
  return { ...found, groups, more, members, runs: members.flatMap((each) => each.runs ?? []) };
}

function draw(view, found) {
  const { groups, runs, total, metric } = (shown = found);
  const columns = columnsOf(found.columns);
  const rows = groups
    ? groups.flatMap((group, at) => groupRows(group, found.members[at] || null, columns, { by: view.by, metric }))
    : runs.map((run) => runRow(run, columns));
  patchChildren(list.querySelector("thead"), [headRow(columns, view.sort || "-start")]);
  patchChildren(list.querySelector("tbody"), rows);
  scroller.hidden = footer.hidden = !rows.length;
  byId("nothing").hidden = rows.length > 0;
  if (!rows.length) drawNothing(view, found);

  const skipped = (view.page - 1) * (groups ? GROUPS : RUNS);
  const range = `${(skipped + 1).toLocaleString()}–${(skipped + (groups ?? runs).length).toLocaleString()}`;
  const noun = view.by === "sweep" ? "Sweep" : "Pipeline run";
  patchText(byId("count"), groups ? `${noun}s ${range}. Runs outside any are not shown.` : `${range} of ${counted(total, "run")}`);
  const [previous, next] = footer.querySelectorAll("button");
  previous.disabled = view.page === 1;
  next.disabled = groups ? !found.more : skipped + runs.length >= total;
  drawControls(view, fields, found.states, metric);
  drawIndexState(found.index);
  drawTicks();
}

function drawTicks() {
  const boxes = [...list.querySelectorAll("[data-run]")];
  for (const box of boxes) box.checked = ticked.has(box.dataset.run);
  const count = boxes.filter((box) => box.checked).length;
  const whole = count > 0 && count === boxes.length;
  Object.assign(byId("tick-all") ?? {}, { checked: whole, indeterminate: count > 0 && !whole, disabled: !boxes.length });
  byId("ticked").hidden = !ticked.size;
  patchText(byId("ticked").querySelector("strong"), `${counted(ticked.size, "run")} ticked`);
  const run = [...ticked].map(segment);
  byId("compare").href = address("charts", { run });
  Object.assign(byId("speed"), { hidden: run.length !== 2, href: address(`runs/${run[1]}/compare`, { base: run[0] }) });
  byId("board").href = address("tensorboard", { run });
}

function tick(ids, on) {
  for (const id of ids) ticked[on ? "add" : "delete"](id);
  history.replaceState({ ticked: [...ticked] }, "");
  drawTicks();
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
  if (url.href !== location.href) history[how]({ ticked: [...ticked] }, "", url);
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
  "drop-parent": () => go({ parent: "" }),
  "drop-group": () => go({ group: "" }),
  unfilter: () => go(NO_FILTERS),
  ungroup: () => go({ by: "", open: [] }),
  untick: () => tick([...ticked], false),
  filter: () => askForFilter(fields, shown.runs, go),
  columns: () => askForColumns(fields, shown.columns, go),
  "default-columns": (_, view) => {
    byId("columns-dialog").close();
    go({ column: [], page: view.page });
  },
  close: () => document.querySelector("dialog[open]").close(),
};

addEventListener("click", ({ target }) => {
  const { do: action, value } = target.closest("[data-do]")?.dataset ?? {};
  ACTIONS[action]?.(value, currentView());
});
list.addEventListener("change", ({ target }) => {
  tick(target.id === "tick-all" ? shown.runs.map((run) => run.id) : [target.dataset.run], target.checked);
});
for (const key of ["pipeline", "task", "best", "goal"]) byId(key).onchange = () => go({ [key]: byId(key).value });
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

show();
poll(Number(list.dataset.interval), async () => {
  if (!pendingRequest) await load();
});
