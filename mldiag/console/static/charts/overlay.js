// Several runs on the same charts.
import { address, fromSegment, get, pause, segment } from "../api.js";
import { Board, runOf } from "./board.js";
import { runChooser } from "./chooser.js";
import { showBoard } from "./page.js";
import { runList } from "./run_list.js";
import { View } from "./view.js";

const byId = (id) => document.getElementById(id);
const MOST = Number(byId("overlaid").dataset.most);
const view = new View();
const board = new Board(view);
const chosenIds = () => board.runs.map((run) => run.id);
let titles = new Map(); // by run, as the index last gave them

// A run keeps its colour while others come and go.
function choose(ids) {
  const runs = board.runs.filter((run) => ids.includes(run.id));
  for (const id of ids) {
    if (runs.some((run) => run.id === id)) continue;
    const colour = [...Array(MOST).keys()].find((each) => runs.every((run) => run.colour !== each));
    runs.push(Object.assign(runOf(id), { colour }));
  }
  const segments = runs.map((run) => segment(run.id));
  board.setRuns(runs);
  view.set({ runs: segments, hidden: view.hidden.filter((each) => segments.includes(each)) });
  Object.assign(byId("plot-sweep"), { hidden: runs.length < 2, href: address("sweep", { run: segments }) });
  Object.assign(byId("open-board"), { hidden: !runs.length, href: address("tensorboard", { run: segments }) });
  loadTitles();
}

// A run that has just started is not yet in the index, or has no config yet, so live runs are asked about again.
let loading;
async function loadTitles() {
  loading?.abort();
  const { signal } = (loading = new AbortController());
  for (let round = 0; board.runs.length && !signal.aborted; round++) {
    const answer = document.hidden && round ? null : await get("run-titles", { run: chosenIds() }, signal).catch(() => null);
    if (signal.aborted) return;
    if (answer) titles = new Map(answer.runs.map((run) => [run.id, run]));
    update();
    view.dispatchEvent(new Event("change"));
    await pause(Math.min(2 ** (round + 1), 30));
    const isSettled = (run) => (run.about ? titles.has(run.id) && !run.about.poll_seconds : run.problem);
    if (answer && (board.runs.every(isSettled) || (round > 5 && !board.runs.some((run) => run.about?.poll_seconds)))) return;
  }
}

const showRuns = runList(board, (run) => {
  choose(chosenIds().filter((each) => each !== run.id));
  byId("add-run").focus();
});

function update() {
  for (const run of board.runs) {
    const [known, name] = [titles.get(run.id), run.about?.name ?? run.id];
    const isTwin = board.runs.some((other) => other !== run && other.about?.name === name);
    run.label = known?.title ?? (isTwin ? `${name} (${run.id.slice(0, 6)})` : name);
    run.fullTitle = known && [known.name, known.label].filter(Boolean).join(" · ");
  }
  const names = new Set(board.runs.map((run) => run.about?.name).filter(Boolean));
  byId("shared-name").textContent = names.size === 1 && board.runs.length > 1 ? [...names][0] : "";
  showRuns();
}

board.addEventListener("about", update);
view.addEventListener("change", showRuns);
runChooser(MOST, chosenIds, choose);
showBoard(board);
choose(view.runs.map(fromSegment));
