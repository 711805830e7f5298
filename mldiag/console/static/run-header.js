// Renames, annotates, tags, deletes and restores the run, from its header. The server draws every result.
// Listeners are on the document, because a refresh replaces the header's elements.
import { segment, send } from "./api.js";
import { refreshParts } from "./console.js";
import { el, showProblem, thisRun } from "./dom.js";
import { counted } from "./format.js";

const byId = (id) => document.getElementById(id);
const change = (body) => send("PATCH", `runs/${segment(thisRun().run)}`, body);
const fieldOf = (form) => form.elements[0];

async function setDeleted(deleted, more = {}) {
  const { refused } = await send("POST", "run-edits", { runs: [thisRun().run], deleted, ...more });
  if (refused.length) throw new Error(refused[0].message);
}

let redraws = 0;

async function redraw(...focusable) {
  const turn = ++redraws;
  getSelection().removeAllRanges(); // a part is not replaced while text in it is selected
  await refreshParts().catch(() => showProblem(byId("run-problem"), { message: "The page may be out of date. Reload it." }));
  if (turn !== redraws) return;
  if (document.activeElement.matches("body, #heading button, #run-note button")) focusable.map(byId).find(Boolean)?.focus();
}

// Runs one request, and shows its failure in `box`. Returns whether it succeeded.
async function attempt(control, box, request) {
  if (control.ariaBusy) return false;
  control.ariaBusy = "true";
  try {
    await request();
    showProblem(box);
    return true;
  } catch (error) {
    showProblem(box, error);
    return false;
  } finally {
    control.ariaBusy = null;
  }
}

function open(form) {
  form.hidden = false;
  form.toggleAttribute("data-editing", true);
  const field = fieldOf(form);
  field.focus();
  field.setSelectionRange(form.id === "name-form" ? 0 : field.value.length, field.value.length);
}

const openersOf = (form) => ({ "name-form": ["rename"], "tag-form": ["add-tag"] })[form.id] ?? ["edit-note", "add-note"];

function close(form) {
  form.hidden = true;
  form.removeAttribute("data-editing");
  delete form.dataset.previous;
  showProblem(form.querySelector(".alert"));
  openersOf(form).map(byId).find(Boolean)?.focus();
  redraw(...openersOf(form)); // also after Cancel, since changes to this part have had to wait
}

async function save(form) {
  const { name, value, defaultValue } = fieldOf(form);
  const box = form.querySelector(".alert");
  const previous = form.dataset.previous ?? defaultValue;
  const body = name === "tags" ? { add_tags: [value] } : { [name]: value, [`previous_${name}`]: previous };
  const request = () =>
    change(body).catch((error) => {
      if (error.status === 409 && error.body.details.length) form.dataset.previous = error.body.details[0];
      throw error;
    });
  if (await attempt(form, box, request)) {
    form.reset();
  } else if ((form.dataset.previous ?? defaultValue) !== previous) {
    box.append(el("q", {}, form.dataset.previous), "Saving again replaces theirs with yours.");
  }
}

async function askToDelete() {
  const [dialog, confirm] = [byId("delete-run"), byId("delete-run-confirm")];
  const [box, children] = [dialog.querySelector(".alert"), Number(byId("delete").dataset.children)];
  const who = children ? `It and its ${counted(children, "child run")} leave` : "It leaves";
  byId("delete-run-name").textContent = document.querySelector("#heading h1").textContent;
  byId("delete-run-effect").textContent = `${who} every list at once, and can be restored for a week.`;
  byId("more").open = false;
  showProblem(box);
  confirm.disabled = true;
  dialog.showModal();
  confirm.disabled = !(await attempt(confirm, box, () => setDeleted(true, { dry_run: true })));
  byId("delete-run-effect").hidden = confirm.disabled;
}

async function confirmDelete(button) {
  if (!(await attempt(button, byId("delete-run").querySelector(".alert"), () => setDeleted(true)))) return;
  byId("delete-run").close();
  await redraw("restore");
}

async function act(button, request, focus) {
  if (await attempt(button, byId("run-problem"), request)) await redraw(focus);
}

document.addEventListener("click", ({ target }) => {
  if (byId("more") && !target.closest("#more")) byId("more").open = false;
  const button = target.closest("button");
  if (!button) return;
  const { opens, untag } = button.dataset;
  if (opens) open(byId(opens));
  else if (untag !== undefined) act(button, () => change({ remove_tags: [untag] }), "add-tag");
  else if (button.id === "delete") askToDelete();
  else if (button.id === "delete-run-confirm") confirmDelete(button);
  else if (button.id === "restore") act(button, () => setDeleted(false), "rename");
});

document.addEventListener("submit", (event) => {
  if (!event.target.matches("[data-editing]")) return;
  event.preventDefault();
  save(event.target);
});

document.addEventListener("reset", ({ target }) => {
  if (target.matches("[data-editing]")) close(target);
});

document.addEventListener("keydown", (event) => {
  const [form, menu] = [event.target.closest("form[data-editing]"), event.target.closest("#more[open]")];
  if (event.isComposing) return;
  if (event.key === "Escape") form?.reset();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form?.requestSubmit();
  if (event.key === "Escape" && menu) {
    menu.open = false;
    menu.querySelector("summary").focus();
  }
});
