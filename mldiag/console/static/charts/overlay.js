// Several runs on the same charts, and choosing them.
import { address, get, segment } from "../api.js";
import { el, showProblem, stateBadge } from "../dom.js";
import { formatTime } from "../format.js";
import { Board, runOf } from "./board.js";
import { showBoard } from "./page.js";
import { swatch } from "./readout.js";
import { View } from "./view.js";

const byId = (id) => document.getElementById(id);
const [chips, dialog, search, choices, note] = ["overlaid", "run-chooser", "run-search", "run-choices", "run-note"].map(byId);
const MOST = Number(chips.dataset.most);
const view = new View();
const board = new Board(view);

function idOf(given) {
  try {
    return decodeURIComponent(given.replaceAll("~", "%"));
  } catch {
    return given; // the API will say that there is no such run
  }
}

// A run keeps its colour while others come and go.
function choose(ids) {
  const runs = board.runs.filter((run) => ids.includes(run.id));
  for (const id of ids) {
    if (runs.some((run) => run.id === id)) continue;
    const colour = [...Array(MOST).keys()].find((each) => runs.every((run) => run.colour !== each));
    runs.push(Object.assign(runOf(id), { colour }));
  }
  board.setRuns(runs);
  view.set({ runs: runs.map((run) => segment(run.id)) });
}

const chosenIds = () => board.runs.map((run) => run.id);
const without = (id) => chosenIds().filter((each) => each !== id);

function showChips() {
  for (const run of board.runs) {
    const name = run.about?.name ?? run.id;
    const twins = board.runs.filter((other) => other !== run && other.about?.name === name);
    const short = twins.some((other) => other.id.startsWith(run.id.slice(0, 6))) ? run.id : run.id.slice(0, 6);
    run.label = twins.length ? `${name} (${short})` : name;
  }
  const says = JSON.stringify(board.runs.map((run) => [run.id, run.label, run.about?.state, !run.problem]));
  if (chips.dataset.says === says) return;
  chips.dataset.says = says;
  chips.replaceChildren(...board.runs.map(chip));
}

function chip(run) {
  const remove = () => {
    choose(without(run.id));
    byId("add-run").focus();
  };
  return el("li", {}, swatch(run.colour),
    el("a", { href: address(`runs/${segment(run.id)}`), title: run.about && `Started ${formatTime(run.about.started_at)}` }, run.label),
    run.about ? stateBadge(run.about.state) : run.problem && el("span", { class: "bad" }, "cannot be shown"),
    el("button", { type: "button", title: "Remove", "aria-label": `Remove ${run.label}`, onclick: remove }, "×"));
}

let searching;
let found = { runs: [], total: 0 };

async function find() {
  searching?.abort();
  searching = new AbortController();
  choices.setAttribute("aria-busy", true);
  try {
    found = await get("runs", { search: search.value, limit: 30 }, searching.signal);
    showProblem(byId("run-problem"), null);
  } catch (error) {
    if (error.name === "AbortError") return;
    found = { runs: [], total: 0 };
    showProblem(byId("run-problem"), error);
  }
  choices.removeAttribute("aria-busy");
  choices.replaceChildren(...found.runs.map(choice));
  showChosen();
}

function choice(run) {
  const onchange = (event) => {
    choose(event.target.checked ? [...chosenIds(), run.id] : without(run.id));
    showChosen();
  };
  return el("li", {}, el("label", {}, el("input", { type: "checkbox", onchange }), el("b", {}, run.name), " ",
    el("span", { class: "quiet whole" }, formatTime(run.started_at)), " ", stateBadge(run.state)));
}

function showChosen() {
  const full = board.runs.length >= MOST;
  choices.querySelectorAll("input").forEach((box, index) => {
    box.checked = chosenIds().includes(found.runs[index].id);
    box.disabled = full && !box.checked;
  });
  if (full) note.textContent = `A chart overlays up to ${MOST} runs. Remove one to add another.`;
  else if (found.index?.progress) note.textContent = "The list of runs is still being built.";
  else if (!found.total) note.textContent = "No run matches.";
  else note.textContent = found.total > found.runs.length ? `The newest ${found.runs.length} of ${found.total}. Search to find the others.` : "";
}

let typing;
search.oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(find, 150);
};
byId("add-run").onclick = () => {
  dialog.showModal();
  find();
};
board.addEventListener("about", showChips);
showBoard(board);
choose(view.runs.map(idOf));
