// Tags, deletes and restores runs, and says what came of it.
import { send } from "./api.js";
import { el, prose, showProblem } from "./dom.js";
import { counted, formatCount } from "./format.js";
import { ticked } from "./runs-ticks.js";

const MOST_NAMED = 8;
const byId = (id) => document.getElementById(id);

function report(title, refused, undo) {
  const box = byId("outcome");
  box.querySelector("p").textContent = title;
  box.querySelector("ul").replaceChildren(...refused.map(([name, message]) => el("li", {}, el("b", {}, name), ": ", prose(message))));
  Object.assign(byId("undo"), { hidden: !undo, onclick: undo });
  box.hidden = false;
  box.focus({ preventScroll: true }); // the control that had the focus may be gone
}

// `runs` are as runs-ticks.js keeps them, and `refresh` draws the list again. Throws if the whole change is refused.
async function change(runs, changes, verb, refresh) {
  const { changed, refused } = await send("POST", "run-edits", { runs: runs.map((run) => run.id), ...changes });
  const done = runs.filter((run) => changed.includes(run.id));
  for (const run of done) {
    if ("deleted" in changes) ticked.delete(run.id);
    else if (ticked.has(run.id)) ticked.get(run.id).tags = [...new Set([...run.tags, ...changes.add_tags])].filter((tag) => !changes.remove_tags.includes(tag));
  }
  refresh();
  const sentences = [
    done.length > 0 && `${verb} ${counted(done.length, "run")}.`,
    refused.length > 0 && `${counted(refused.length, "run")} could not be ${verb.toLowerCase()}:`,
  ];
  const reasons = refused.map(({ id, message }) => [runs.find((run) => run.id === id).title, message]);
  const undo = changes.deleted && done.length > 0 ? () => restore(done, refresh) : null;
  return () => report(sentences.filter(Boolean).join(" "), reasons, undo);
}

export async function restore(runs, refresh) {
  try {
    (await change(runs, { deleted: false }, "Restored", refresh))();
  } catch (error) {
    report(`Nothing was restored. ${error.message}`, [], () => restore(runs, refresh));
  }
}

// Shows a dialog until `work` succeeds. That returns a function which reports the result.
function ask(dialog, title, work) {
  const [form, alert, submit] = ["form", ".alert", "[type=submit]"].map((selector) => dialog.querySelector(selector));
  dialog.querySelector("h2").textContent = title;
  form.onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      const show = await work(form);
      dialog.close();
      show();
    } catch (error) {
      showProblem(alert, error);
    } finally {
      submit.disabled = false;
    }
  };
  form.reset();
  showProblem(alert, null);
  dialog.showModal();
}

export function askToDelete(refresh) {
  const [dialog, runs] = [byId("delete-dialog"), [...ticked.values()]];
  const named = runs.slice(0, MOST_NAMED).map((run) =>
    el("li", {}, run.title, run.children > 0 && el("span", { class: "quiet" }, `, with its ${counted(run.children, "child run")}`)),
  );
  const others = runs.length > MOST_NAMED ? [el("li", { class: "quiet" }, `and ${formatCount(runs.length - MOST_NAMED)} more`)] : [];
  dialog.querySelector("ul").replaceChildren(...named, ...others);
  ask(dialog, `Delete ${counted(runs.length, "run")}?`, () => change(runs, { deleted: true }, "Deleted", refresh));
}

export function askForTags(known, refresh) {
  const [dialog, runs] = [byId("tags-dialog"), [...ticked.values()]];
  const present = [...new Set(runs.flatMap((run) => run.tags))].sort();
  const choice = (tag) => el("label", {},
    el("input", { type: "checkbox", name: "remove", value: tag }),
    el("span", {}, tag),
    el("small", { class: "quiet" }, counted(runs.filter((run) => run.tags.includes(tag)).length, "run")),
  );
  dialog.querySelector("fieldset").hidden = !present.length;
  dialog.querySelector("fieldset div").replaceChildren(...present.map(choice));
  dialog.querySelector("datalist").replaceChildren(...known.map((value) => el("option", { value })));
  ask(dialog, `Tag ${counted(runs.length, "run")}`, (form) => {
    const data = new FormData(form);
    const tags = { add_tags: data.get("add").split(",").map((tag) => tag.trim()).filter(Boolean), remove_tags: data.getAll("remove") };
    if (!tags.add_tags.length && !tags.remove_tags.length) throw new Error("Type a tag to add, or tick one to remove.");
    return change(runs, tags, tags.add_tags.length ? "Tagged" : "Untagged", refresh);
  });
}
