// The dialog that adds runs to the overlay.
import { get } from "../api.js";
import { el, showProblem, stateBadge } from "../dom.js";
import { formatCount, formatTime } from "../format.js";

const byId = (id) => document.getElementById(id);

// `chosenIds` returns the overlay's runs, and `choose` sets them.
export function runChooser(most, chosenIds, choose) {
  const [dialog, search, choices, note, addAll] = ["run-chooser", "run-search", "run-choices", "run-note", "add-all"].map(byId);
  let [searching, typing] = [];
  let found = { runs: [], total: 0 };
  const withAll = () => [...new Set([...chosenIds(), ...found.runs.map((run) => run.id)])];

  async function find() {
    searching?.abort();
    searching = new AbortController();
    choices.setAttribute("aria-busy", true);
    try {
      found = await get("runs", { search: search.value, limit: most }, searching.signal);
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
      choose(event.target.checked ? [...chosenIds(), run.id] : chosenIds().filter((each) => each !== run.id));
      showChosen();
    };
    return el("li", {}, el("label", {}, el("input", { type: "checkbox", onchange }),
      el("span", { class: "name" }, el("b", {}, run.name), " ", run.label && el("span", {}, run.label)), " ",
      el("span", { class: "quiet whole" }, formatTime(run.started_at, { dateStyle: "medium", timeStyle: "short" })), " ", stateBadge(run.state, run.non_finite_loss !== null)));
  }

  function showChosen() {
    const chosen = chosenIds();
    const full = chosen.length >= most;
    choices.querySelectorAll("input").forEach((box, index) => {
      box.checked = chosen.includes(found.runs[index].id);
      box.disabled = full && !box.checked;
    });
    addAll.hidden = found.total > found.runs.length || found.total < 2;
    addAll.disabled = withAll().length > most || withAll().length === chosen.length;
    addAll.textContent = `Add all ${found.total}`;
    if (full) note.textContent = `A chart overlays up to ${most} runs. Remove one to add another.`;
    else if (found.index?.progress) note.textContent = "The list of runs is still being built.";
    else if (!found.total) note.textContent = "No run matches.";
    else note.textContent = found.total > found.runs.length ? `The newest ${found.runs.length} of ${formatCount(found.total)}. Search to find the others.` : "";
  }

  search.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(find, 150);
  };
  addAll.onclick = () => {
    choose(withAll());
    dialog.close();
  };
  byId("add-run").onclick = () => {
    dialog.showModal();
    find();
  };
}
