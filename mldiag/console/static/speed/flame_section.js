// Supplies the flame graph with one rank's stack samples, and works its controls.
import { get } from "../api.js";
import { formatCount, formatShare } from "../format.js";
import { showProblem } from "../dom.js";
import { Flame } from "./flame.js";
import { matches, matchingSeconds, treeOf } from "./flame_tree.js";

const byId = (id) => document.getElementById(id);

export function flameSection(runPath, partNames, choices) {
  const [section, search, libraries, roles] = ["flame", "flame-search", "libraries", "roles"].map(byId);
  const problem = section.querySelector(".alert");
  const flame = new Flame(byId("flame-graph"), byId("flame-tip"), partNames);
  let [threads, rank, latest, drawn] = [[], 0, 0, null];

  // Unless the user has chosen, the search decides: a finding's function may run only in the loader's workers.
  function chosenThread(text) {
    const ordered = threads.toSorted((a, b) => (b.role === "training") - (a.role === "training"));
    return ordered.find(({ role }) => role === choices.get("role")) ?? ordered.find((each) => text && matchingSeconds(each, text)) ?? ordered[0];
  }

  function draw() {
    if (search.value !== choices.get("search")) search.value = choices.get("search");
    libraries.checked = choices.get("libraries") === "1";
    const text = search.value.trim();
    const thread = chosenThread(text);
    const state = JSON.stringify([thread, threads.length, rank, text, libraries.checked]);
    if (state === drawn) return;
    drawn = state;
    roles.hidden = threads.length < 2;
    for (const button of roles.children) button.ariaPressed = button.value === thread?.role;
    for (const element of section.querySelectorAll(".toolbar, #flame-graph, footer")) element.hidden = !thread;
    Object.assign(byId("no-stacks"), { hidden: Boolean(thread), textContent: `Rank ${rank} has no stack samples.` });
    byId("flame-about").textContent = thread ? `${formatCount(thread.samples)} samples of ${thread.role === "loader" ? "the loader's workers" : "the training thread"}` : "";
    if (!thread) return;
    // A library's first call says what the user's code asked of it. The calls within it seldom help.
    const isShown = (frame, caller) => libraries.checked || !frame.is_library || !caller?.is_library || (text && matches(frame, text));
    const tree = treeOf(thread, isShown);
    const found = text && matchingSeconds(thread, text);
    byId("flame-matches").textContent = !text ? "" : found ? `Matches take ${formatShare(found / tree.root.seconds)} of the time` : "Nothing matches";
    byId("flame-hidden").hidden = !tree.root.hidden;
    flame.show(tree, text);
  }

  async function load(wanted) {
    const turn = ++latest;
    try {
      const answer = await get(`${runPath}/stack-samples`, wanted);
      if (turn !== latest) return;
      [threads, rank] = [answer.stack_samples.filter((each) => each.stacks.length), wanted.rank];
      // With several ranks the section stays, since another rank may have samples.
      section.hidden = !threads.length && (section.querySelector("header label").hidden || byId("step").hidden);
      showProblem(problem, null);
      draw();
    } catch (error) {
      if (turn !== latest) return;
      section.hidden = false;
      showProblem(problem, error);
    }
  }

  function choose(changes) {
    choices.set(changes);
    draw();
  }

  search.addEventListener("input", () => choose({ search: search.value }));
  libraries.addEventListener("change", () => choose({ libraries: libraries.checked && "1" }));
  roles.addEventListener("click", ({ target }) => target.value && choose({ role: target.value }));
  return { load, hasFailed: () => !problem.hidden };
}
