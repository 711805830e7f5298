// The controls around the runs table: its filters, its notices, and its message when it is empty.
import { el, showProblem } from "./dom.js";
import { counted, formatCount, formatDuration } from "./format.js";
import { patchChildren, patchText } from "./runs-patch.js";
import { STATES } from "./runs-table.js";
import { isFiltered } from "./runs-view.js";

const byId = (id) => document.getElementById(id);
const button = (action, value, attributes, ...content) =>
  el("button", { type: "button", "data-do": action, "data-value": value, "data-key": `${action} ${value}`, ...attributes }, content);

function offer(select, none, names, chosen) {
  const all = [...new Set([...names, chosen].filter(Boolean))].sort((a, b) => a.localeCompare(b));
  const option = (value, text) => el("option", { value, "data-key": `=${value}` }, text);
  patchChildren(select, [none && option("", none), ...all.map((name) => option(name, name))]);
  if (select.value !== chosen) select.value = chosen;
}

export function drawControls(view, fields, states, metric) {
  offer(byId("pipeline"), "All pipelines", Object.keys(fields.pipelines), view.pipeline[0] ?? "");
  offer(byId("task"), "All tasks", Object.keys(fields.tasks), view.task[0] ?? "");
  offer(byId("tag"), "All tags", Object.keys(fields.tags), view.tag[0] ?? "");
  for (const id of ["pipeline", "task", "tag"]) byId(id).hidden = byId(id).length < 2;
  patchText(document.querySelector("h1"), view.deleted ? "Deleted runs" : "Runs");
  patchText(byId("deleted"), view.deleted ? "Back to the runs" : "Deleted runs");
  byId("deleted").href = `${location.pathname}${view.deleted ? "" : "?deleted=1"}`;
  offer(byId("best"), null, Object.keys(fields.metrics), metric);
  for (const id of ["by", "goal"]) if (byId(id).value !== view[id]) byId(id).value = view[id];
  byId("ranking").hidden = !view.by || !metric;

  const pill = (state, text, count, pressed) =>
    button("state", state, { class: `pill ${state}`, "aria-pressed": String(pressed) }, text, " ", el("b", {}, formatCount(count)));
  const all = Object.values(states).reduce((sum, count) => sum + count, 0);
  patchChildren(byId("states"), [
    pill("", "All", all, !view.state.length),
    ...STATES.filter((state) => states[state] || view.state.includes(state)).map((state) =>
      pill(state, state, states[state] ?? 0, view.state.includes(state)),
    ),
  ]);
  const chip = (key, value, text) =>
    button(`drop-${key}`, value, { class: "pill filter", "aria-label": `Remove the filter ${text}` }, el("span", { class: "cut", title: text }, text));
  patchChildren(byId("filters"), [
    ...view.where.map((where) => chip("where", where, where.replace(/\s*(<=|>=|!=|==?|<|>|~)\s*/, " $1 "))),
    ...["pipeline", "task"].flatMap((key) => view[key].slice(1).map((name) => chip(key, name, `or ${key} ${name}`))),
    ...view.tag.map((tag) => chip("tag", tag, `tag ${tag}`)),
    view.group && chip("group", view.group, "One group"),
    view.parent && chip("parent", view.parent, `Child runs of ${view.parent}`),
    isFiltered(view) && button("unfilter", "", { class: "pill plain" }, "Clear filters"),
  ]);
}

export function drawIndexState({ progress, age, error, problems, problem_count: count }) {
  const building = byId("building");
  building.hidden = progress === null;
  building.querySelector("progress").value = progress ?? 0;
  patchText(building.querySelector("span"), `${Math.floor(100 * progress)}%`);

  const since = age === null ? "" : ` This list is from ${formatDuration(age)} ago.`;
  const slow = progress === null && age > 60 && "The store is slow to answer.";
  showProblem(byId("stale"), (error || slow) && { message: `${error ? `${error.replace(/\.$/, "")}.` : slow}${since}` });

  byId("problems").hidden = !count;
  patchText(byId("problems").querySelector("summary"), `${counted(count, "run")} could not be read in full`);
  const more = count > problems.length ? [`And ${formatCount(count - problems.length)} more.`] : [];
  patchChildren(byId("problems").querySelector("ul"), [...problems, ...more].map((text) => el("li", {}, text)));
}

export function drawNothing(view, { index, total }) {
  const say = (title, text, action, label) => [
    el("h2", {}, title),
    el("p", {}, text),
    action && el("p", {}, button(action, "", { class: "button" }, label)),
  ];
  const code = (text) => el("span", { class: "code" }, text);
  let content = say("No runs yet", ["Start one with ", code("mldiag run -- python train.py"), ", or from a pipeline. It appears here by itself."]);
  if (view.page > 1 && total) content = say("There is no such page", "The list is shorter than that.", "first-page", "Go to the first page");
  else if (view.by === "sweep" && total) {
    const text = ["A sweep is a task with child runs, a mapped or ParallelFor task, or the runs that share a config value, as with ", code("--config sweep=NAME"), "."];
    content = say("No sweeps among these runs", text, "ungroup", "Show the runs");
  } else if (view.by && total) content = say("No pipeline runs among these runs", "They were started outside any pipeline.", "ungroup", "Show the runs");
  else if (index.progress !== null) content = [el("span", { class: "spinner" }), el("p", {}, "Reading the store…")];
  else if (isFiltered(view)) content = say("No run matches", "Try fewer words or filters.", "unfilter", "Clear filters");
  else if (view.deleted) content = say("No deleted runs", "A run that is deleted stays here for a week, and can be restored.");
  patchChildren(byId("nothing"), content);
}

export function drawWrongView() {
  patchChildren(byId("nothing"), [el("h2", {}, "This view cannot be shown"), el("p", {}, el("a", { class: "button", href: location.pathname }, "Show all runs"))]);
}
