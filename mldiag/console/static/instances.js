// The list of instances.
import { address, get, poll, send } from "./api.js";
import { el, showProblem, stateBadge } from "./dom.js";
import { counted, formatDuration, formatTime } from "./format.js";
import { runLink } from "./links.js";

const byId = (id) => document.getElementById(id);
const rows = new Map(); // by instance: its row, and what that was built from
const busy = new Map(); // by instance: the state to show while a request is pending
let latest = 0;
let longest = Infinity; // of a duration, in seconds

const span = (seconds) => formatDuration(seconds < 60 ? seconds : Math.round(seconds / 60) * 60).replace(/ 0 (s|min)$/, "");
const isActive = (instance) => instance.seconds_left !== null;

function subject({ title, link, runs, shows }) {
  const directory = (run) => el("div", { class: "code quiet" }, run.directory);
  const name = el("a", { href: address(link), "data-key": "open" }, title);
  if (shows === "run") return [name, directory(runs[0])];
  const each = (run) => el("li", {}, el("a", { href: runLink(run.id) }, run.name), " ", run.label, directory(run));
  const count = `${runs.length} ${runs.length === 1 ? "directory" : "directories"}`;
  return [
    name,
    el("small", { class: "kind" }, shows === "runs" ? "chosen runs" : "pipeline run"),
    el("details", {}, el("summary", { "data-key": "runs" }, count), el("ul", {}, runs.map(each))),
  ];
}

function build(instance) {
  const { id, title, may_change: mayChange } = instance;
  // Not disabled while busy, which would take the focus away.
  const button = (key, text, action, more = "") =>
    el("button", {
      class: `button small ${more}`, type: "button", "data-key": key, "aria-label": `${text} ${title}`,
      "aria-disabled": busy.has(id) && "true", onclick: () => busy.has(id) || action(),
    }, text);
  const toggle = isActive(instance)
    ? mayChange && button("toggle", "Stop", () => setState(instance, "stopped", "stopping"))
    : button("toggle", "Start", () => setState(instance, "running", "starting"));
  return el("tr", { "data-instance": id },
    el("td", {}, subject(instance)),
    el("td", { class: "owner" }, instance.owner),
    el("td", {}, stateBadge(busy.get(id) ?? instance.state),
      !busy.has(id) && instance.ending && el("div", { class: "why quiet" }, instance.ending)),
    el("td", { class: "left" }, el("span"), isActive(instance) && el("progress", { max: instance.duration, "aria-hidden": "true" })),
    el("td", {}, el("div", { class: "actions" }, toggle,
      mayChange && button("duration", "Duration", () => editDuration(instance)),
      mayChange && button("delete", "Delete", () => confirmDeletion(instance), "danger"))));
}

// A row is rebuilt only when it has changed, and keeps its focus and what is unfolded.
function rowOf(instance) {
  const made = JSON.stringify({ ...instance, seconds_left: isActive(instance), used_at: 0, busy: busy.get(instance.id) });
  const old = rows.get(instance.id);
  if (old?.made !== made) {
    const row = build(instance);
    const focused = old?.row.contains(document.activeElement) && document.activeElement.dataset.key;
    if (old?.row.querySelector("details[open]")) row.querySelector("details").open = true;
    old?.row.replaceWith(row);
    if (focused) row.querySelector(`[data-key=${focused}]`)?.focus();
    rows.set(instance.id, { row, made });
  }
  const { row } = rows.get(instance.id);
  const total = span(instance.duration);
  row.querySelector(".left span").replaceChildren(
    isActive(instance) ? span(instance.seconds_left) : "",
    el("small", { class: "quiet" }, isActive(instance) ? ` of ${total}` : `${total} once started`),
  );
  row.querySelector("progress")?.setAttribute("value", instance.seconds_left);
  return row;
}

async function refresh() {
  const asked = ++latest;
  const { instances, limit, owned, idle, longest_duration: longestDuration } = await get("instances");
  if (asked !== latest) return;
  longest = longestDuration;
  for (const [id, { row }] of rows) {
    if (instances.some((each) => each.id === id)) continue;
    row.remove();
    rows.delete(id);
  }
  for (const viewer of ["tensorboard", "xprof"]) {
    const shown = instances.filter((each) => each.viewer === viewer).map(rowOf);
    const body = byId(viewer).querySelector("tbody");
    shown.forEach((row, at) => body.children[at] === row || body.insertBefore(row, body.children[at] ?? null));
    byId(viewer).hidden = !shown.length;
  }
  if (!byId("loading").hidden) showProblem(byId("problem"), null);
  byId("loading").hidden = true;
  byId("none").hidden = !byId("tensorboard").hidden;
  byId("rules").textContent = `Each stops when its time is up or after ${span(idle)} without use, and starts again when you next open it.`;
  byId("quota").hidden = false;
  byId("quota").firstChild.textContent = `You have ${owned} of ${limit}${owned >= limit ? ". Delete one to start another." : ""}`;
  Object.assign(byId("quota").lastChild, { max: limit, high: limit - 0.5, optimum: 0, value: owned });
}

const refreshQuietly = () => refresh().catch(() => {}); // the polling reports when the console is unreachable

async function setState(instance, state, meanwhile) {
  busy.set(instance.id, meanwhile);
  rowOf(instance);
  showProblem(byId("problem"), null);
  try {
    await send("PATCH", `instances/${instance.id}`, { state });
    byId("news").textContent = `${instance.title} is ${state}.`;
  } catch (error) {
    showProblem(byId("problem"), { message: [error.message, ...(error.body?.details ?? [])].join("\n") });
  }
  busy.delete(instance.id);
  await refreshQuietly();
}

function ask(dialog, instance, request) {
  const form = dialog.querySelector("form");
  dialog.querySelector(".subject").textContent = instance.title;
  dialog.querySelector("[data-close]").onclick = () => dialog.close();
  showProblem(dialog.querySelector(".alert"), null);
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      await request();
      dialog.close();
    } catch (error) {
      showProblem(dialog.querySelector(".alert"), error);
    }
    await refreshQuietly();
  };
  dialog.showModal();
}

function editDuration(instance) {
  const form = byId("duration").querySelector("form");
  const { amount, unit } = form.elements;
  const seconds = () => amount.value * unit.value;
  unit.value = [86400, 3600].find((each) => instance.duration % each === 0) ?? 60;
  amount.value = Number((instance.duration / unit.value).toFixed(2));
  form.oninput = () => {
    const end = instance.started_at + seconds();
    const outcome = end <= Date.now() / 1000 ? "That time has passed, so it stops now." : `It stops on ${formatTime(end)}.`;
    const most = longest % 86400 ? span(longest) : counted(longest / 86400, "day");
    const refusal = seconds() > longest ? `Choose ${most} or less.` : seconds() < 1 ? "Choose at least a second." : "";
    amount.setCustomValidity(refusal);
    form.querySelector("[type=submit]").disabled = Boolean(refusal);
    form.querySelector("output").value = `Counted from its start, and at most ${most}. ${refusal || (isActive(instance) ? outcome : "")}`;
  };
  form.oninput();
  ask(byId("duration"), instance, () => send("PATCH", `instances/${instance.id}`, { duration: seconds() }));
  amount.select();
}

function confirmDeletion(instance) {
  ask(byId("deletion"), instance, async () => {
    await send("DELETE", `instances/${instance.id}`);
    byId("news").textContent = `${instance.title} is deleted.`;
  });
}

await refresh().catch((error) => showProblem(byId("problem"), error));
poll(3, refresh);
