// The dialog that asks a running job for a profile.
import { get, pause, send } from "../api.js";
import { el, showProblem, stateBadge, thisRun } from "../dom.js";

const dialog = document.getElementById("capture-dialog");
const form = dialog.querySelector("form");
const [rows, problem] = [form.querySelector("tbody"), form.querySelector(".alert")];
const { all, by, cancel, submit } = form.elements;
const known = new Map(); // a host's row, by its name
let opening = 0;

const boxes = () => [...rows.querySelectorAll("input:enabled")];

function showChoice() {
  const chosen = boxes().filter((box) => box.checked).length;
  all.checked = chosen === boxes().length;
  all.indeterminate = chosen > 0 && !all.checked;
}

// A host that joins is chosen if all were. The rest keep their tick and their focus.
function showHosts(hosts) {
  for (const [name, row] of known) if (!hosts.some((host) => host.name === name)) known.delete(name) && row.remove();
  rows.querySelector(".waiting")?.remove();
  for (const host of hosts) {
    if (!known.has(host.name)) {
      const box = el("input", { type: "checkbox", value: host.name, checked: all.checked, "aria-label": host.name });
      known.set(host.name, rows.appendChild(el("tr", {}, el("td", {}, box), el("td", {}, host.name), el("td"), el("td"), el("td", { class: "figure" }))));
    }
    const [choice, , state, ranks, step] = known.get(host.name).cells;
    choice.firstChild.disabled = host.state !== "running";
    choice.firstChild.checked &&= host.state === "running";
    state.replaceChildren(stateBadge(host.state));
    ranks.textContent = host.ranks.join(", ");
    step.textContent = host.step ?? "";
  }
  showChoice();
}

async function followHosts(runPath) {
  const turn = ++opening;
  if (!known.size) rows.replaceChildren(el("tr", { class: "waiting" }, el("td", { colspan: 5, class: "quiet" }, "Loading the hosts…")));
  while (dialog.open && turn === opening) {
    try {
      showHosts((await get(runPath)).attempts.at(-1).hosts);
    } catch (error) {
      showProblem(problem, error);
    }
    await pause(thisRun().interval);
  }
}

function wanted() {
  const data = new FormData(form);
  const hosts = boxes().filter((box) => box.checked).map((box) => box.value);
  if (!all.checked && !hosts.length) throw new Error("Choose at least one host.");
  const length = by.value === "steps" ? { steps: Number(data.get("steps")) } : { duration: data.get("duration") };
  return { ...length, hosts: all.checked ? [] : hosts, options: data.getAll("option").join() };
}

export function offerCapture(runPath, onRequested) {
  // On the document, because the button is replaced as the run goes on.
  document.addEventListener("click", ({ target }) => {
    if (target.id !== "capture") return;
    showProblem(problem, null);
    dialog.showModal();
    followHosts(runPath);
  });
  cancel.addEventListener("click", () => dialog.close());
  form.addEventListener("input", ({ target }) => {
    if (["duration", "steps"].includes(target.name)) by.value = target.name;
    if (target === all) for (const box of boxes()) box.checked = all.checked;
    showChoice();
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (!form.elements[by.value].reportValidity()) return; // the field that is not chosen may hold anything
    submit.disabled = true;
    try {
      const session = await send("POST", `${runPath}/profiles`, wanted());
      dialog.close();
      onRequested(session);
    } catch (error) {
      showProblem(problem, error);
    }
    submit.disabled = false;
  });
}
