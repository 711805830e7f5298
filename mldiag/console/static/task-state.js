// Adds to a run's page what only Airflow knows: that the task has been cleared or marked, and its map index's label.
import { address, pause, segment } from "./api.js";
import { el } from "./dom.js";

const SECONDS = 3;
const heading = () => document.getElementById("heading"); // a refresh replaces it
const note = el("p", { id: "task-note", role: "status", hidden: true });
const isPinned = () => /[?&](try|attempt)=/.test(location.search);

// Returns the address of Airflow's tab on this task, which decides what to show for its current try.
function tabAddress([dag, dagRun, task, index]) {
  const page = location.pathname.match(/\/runs\/[^/]+(\/[a-z]+)$/)?.[1];
  return address("task", { dag_id: dag, run_id: dagRun, task_id: task, map_index: index, page });
}

function isInItsTab(task) {
  if (document.documentElement.dataset.tab !== "task") return false;
  const [own, framed] = [tabAddress(task), new URL(frameElement.src)].map((url) => url.searchParams);
  const index = /^\d+$/.test(framed.get("map_index")) ? framed.get("map_index") : null;
  return index === own.get("map_index") && ["dag_id", "run_id", "task_id"].every((key) => own.get(key) === framed.get(key));
}

function show(state) {
  const link = state.is_outdated && el("a", { href: tabAddress(state.task) }, "Show the current try");
  const earlier = state.has_started ? "" : " This page shows an earlier try.";
  note.replaceChildren(`${state.note}${earlier} `, link || "");
  note.hidden = !state.note;
}

// Airflow's page of a whole mapped task takes no tabs, so each map index leads to the sweep.
function showMapIndex({ task, label }) {
  if ((task?.[3] ?? null) === null || document.getElementById("map-index")) return;
  const isNew = label && !heading().querySelector("h1").textContent.includes(label);
  const sweep = address("task", { dag_id: task[0], run_id: task[1], task_id: task[2] });
  const parts = [Boolean(isNew) && el("span", { id: "map-label" }, label), " ", el("a", { href: sweep }, "All map indexes")];
  document.getElementById("ending").append(" ", el("span", { id: "map-index" }, parts));
}

async function watch() {
  heading().before(note);
  let known = {};
  new MutationObserver(() => showMapIndex(known)).observe(heading().parentNode, { childList: true });
  for (; ; await pause(SECONDS)) {
    if (document.hidden) continue;
    const { run, attempt } = heading().dataset;
    const answer = await fetch(address(`runs/${segment(run)}/task-state`, { attempt, since: known.version })).catch(() => null);
    const state = answer?.ok ? await answer.json() : {};
    if (state.version === "absent" && !known.task) return;
    if (state.task) {
      // At first the page only says so, because the user may have chosen to come here from the page that waits.
      if (known.task && state.is_outdated && !isPinned()) {
        if (isInItsTab(state.task)) return location.replace(tabAddress(state.task));
        if (state.has_started) return location.reload();
      }
      known = state;
      if (state.label) document.getElementById("map-index")?.remove();
      show(state);
      showMapIndex(known);
    }
  }
}

if (heading()?.dataset.attempt) watch();
