// The runs that the user has ticked, and the bar of what can be done with them.
import { address, segment } from "./api.js";
import { counted, formatCount } from "./format.js";
import { titleOf } from "./runs-cells.js";
import { patchText } from "./runs-patch.js";

const byId = (id) => document.getElementById(id);
const bar = byId("ticked");
export const LIMITS = JSON.parse(bar.dataset.limits); // the most runs that each action takes

// They are in the history, so that they are still there after "Back".
export const ticked = new Map(history.state?.ticked?.map((run) => [run.id, run]));
export const tickState = () => ({ ticked: [...ticked.values()] });
export const essentials = (run) => ({
  id: run.id, title: titleOf(run), tags: run.tags, mayEdit: run.may_edit, children: run.child_count, deleted: run.deleted_at !== null,
});

// A disabled action stays focusable, so that the keyboard can reach its reason.
function offer(id, { reason, href, hidden = false }) {
  const control = Object.assign(byId(id), { hidden, title: reason || "" });
  control.setAttribute("aria-disabled", String(Boolean(reason)));
  if (href && !reason) control.href = href;
  else control.removeAttribute("href");
}

function drawBar(deleted) {
  const runs = [...ticked.values()];
  const run = runs.map(({ id }) => segment(id));
  const over = (limit, what) => run.length > LIMITS[limit] && `${what} at most ${formatCount(LIMITS[limit])} runs.`;
  const limits = {
    charts: over("charts", "Charts overlay"),
    sweep: over("sweep", "A sweep's plot takes"),
    tensorboard: over("tensorboard", "A TensorBoard shows"),
    edits: over("edits", "One change takes"),
  };
  const viewing = (id, reason, href) => offer(id, { reason, href, hidden: deleted });
  viewing("compare", limits.charts, address("charts", { run }));
  viewing("sweep", limits.sweep || (run.length < 2 && "A sweep's plot needs two runs or more."), address("sweep", { run }));
  viewing("speed", run.length !== 2 && "Speed is compared between two runs. Tick the base first.", address(`runs/${run[1]}/compare`, { base: run[0] }));
  viewing("board", limits.tensorboard, address("tensorboard", { run }));
  const mayEdit = runs.some((each) => each.mayEdit);
  for (const id of ["tag-ticked", "delete-ticked", "restore-ticked"]) {
    offer(id, { reason: limits.edits, hidden: !mayEdit || deleted !== (id === "restore-ticked") });
  }
  bar.hidden = !runs.length;
  patchText(bar.querySelector("strong"), `${counted(runs.length, "run")} ticked`);
  const reasons = (deleted ? [limits.edits] : Object.values(limits)).filter(Boolean).join(" ");
  if (bar.dataset.count !== String(runs.length)) patchText(byId("why-not"), reasons);
  bar.dataset.count = runs.length;
}

// `listed` are the visible runs, which may have changed since they were ticked.
export function drawTicks(listed, deleted) {
  for (const run of listed) if (ticked.has(run.id)) ticked.set(run.id, essentials(run));
  for (const run of ticked.values()) if (run.deleted !== deleted) ticked.delete(run.id);
  const boxes = [...document.querySelectorAll("#list [data-run]")];
  for (const box of boxes) box.checked = ticked.has(box.dataset.run);
  const count = boxes.filter((box) => box.checked).length;
  const whole = count > 0 && count === boxes.length;
  Object.assign(byId("tick-all") ?? {}, { checked: whole, indeterminate: count > 0 && !whole, disabled: !boxes.length });
  drawBar(deleted);
}

bar.addEventListener("focusin", ({ target }) => target.matches("[aria-disabled=true]") && patchText(byId("why-not"), target.title));
