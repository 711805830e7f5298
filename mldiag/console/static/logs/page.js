// The "Logs" tab: keeps the URL, the form and the window on the log in step.
import { address, get, poll, segment } from "../api.js";
import { el, prose, thisRun } from "../dom.js";
import { formatCount } from "../format.js";
import { listenForKeys } from "./keys.js";
import { setUpMetrics } from "./metrics.js";
import { searchOtherAttempts } from "./other_attempts.js";
import { patternFor, rowOf } from "./row.js";
import { addressOf, describe, fillForm, isSearch, kindsOf, narrows, queryOf, readForm, viewOf } from "./view.js";
import { LogWindow } from "./window.js";

const $ = (id) => document.getElementById(id);
const [form, box] = [$("log-filter"), $("log")];
const path = `runs/${segment(thisRun().run)}/logs`;
let view, pattern, attempt, typing, shownError;
let note = "";

const inContext = (id) => ({ filter: view.filter, at: id, context: narrows(view.filter) });
const log = new LogWindow(box, $("log-pages"), render, showState);

function render(entry) {
  const row = rowOf(entry, pattern, addressOf(inContext(entry.id)));
  if (entry.id === view.at) row.setAttribute("aria-current", "true");
  return row;
}

function say(element, text) {
  if (element.textContent !== text) element.textContent = text; // or a screen reader says it again
}

function showState() {
  const entries = log.entries;
  const narrowed = !view.context && narrows(view.filter);
  const whole = log.atStart && (log.atEnd || (log.following && log.running));
  const empty = !entries.length && whole && !log.error;
  const searching = narrowed ? "Searching…" : "Loading…";
  const amount = `${formatCount(entries.length)}${whole ? "" : "+"}`;
  const noun = entries.length === 1 && whole ? ["line", "match"] : ["lines", "matches"];
  const summary = view.context ? "In context" : `${amount} ${noun[Number(narrowed)]}`;
  say($("log-status"), note || (entries.length || empty ? summary : log.error ? "" : searching));
  say($("log-top"), !entries.length ? "" : !log.atStart ? searching : narrowed ? "No earlier matches" : "Start of the log");
  const end = log.running ? "Waiting for more…" : narrowed ? "No later matches" : "End of the log";
  say($("log-bottom"), !entries.length ? "" : log.atEnd || log.following ? end : searching);

  $("log-empty").hidden = !empty;
  const [title, advice] = $("log-empty").children;
  say(title, narrowed ? "Nothing matches" : log.running ? "Nothing yet" : "Nothing was stored");
  const later = "It appears here as soon as it is stored. Python holds back what it prints to a pipe, unless it runs with -u.";
  const none = `This attempt has no ${describe(view.filter).replace(/^all /, "")}${log.running ? " so far" : ""}.`;
  say(advice, log.running && !narrowed ? later : none);

  box.setAttribute("aria-busy", !entries.length && !empty && !log.error);
  box.classList.toggle("stepped", entries.some((entry) => entry.step !== null));
  $("log-follow").hidden = !log.running;
  $("log-follow").setAttribute("aria-pressed", log.following);
  $("log-trouble").hidden = !log.error;
  if (log.error !== shownError) $("log-problem").replaceChildren(...prose((shownError = log.error)?.message ?? ""));
  if (log.error && !entries.length) $("log-pages").replaceChildren();
  $("log-damage").hidden = !log.problems.length;
  $("log-damage").lastElementChild.replaceChildren(...log.problems.map((problem) => el("li", {}, problem)));
}

function showHosts() {
  const select = form.elements.host;
  const hosts = [...$("log-hosts").options].map((option) => option.value);
  const listed = new Set([...select.options].map((option) => option.value));
  for (const host of new Set([...hosts, view.filter.host ?? ""])) if (!listed.has(host)) select.add(new Option(host, host));
  box.classList.toggle("hosts", hosts.length > 1);
  box.classList.toggle("one-host", Boolean(view.filter.host));
  box.style.setProperty("--host", `${Math.min(24, Math.max(...hosts.map((host) => host.length)))}ch`);
}

// `record` is "pushState" or "replaceState", or nothing if the URL is already right.
function show(next, record, typed = false) {
  clearTimeout(typing);
  [view, pattern, attempt, note] = [next, patternFor(next.filter.text), thisRun().attempt, ""];
  if (record) history[record](null, "", addressOf(view));
  showHosts();
  if (!typed) fillForm(form, view.filter);
  if ([...$("log-fields").querySelectorAll("input")].some((input) => input.value)) unfold(true);
  const query = { ...queryOf(view), attempt };
  $("log-download").href = address(`api/v1/${path}/text`, query);
  $("log-clear").hidden = !Object.values(view.filter).flat().length;
  $("log-context").hidden = !view.context;
  $("log-missing").hidden = !new URLSearchParams(location.search).has("missing");
  searchOtherAttempts(path, isSearch(view.filter) ? { ...view.filter, attempt } : null);
  return log.open((more, signal) => get(path, { ...query, ...more }, signal), view.at);
}

function unfold(open) {
  $("log-fields").hidden = !open;
  $("log-more").setAttribute("aria-expanded", open);
}

function applyForm() {
  const filter = readForm(form);
  // Output has no names, so a name moves on to the kinds that have them.
  if (Boolean(filter.name) !== Boolean(view.filter.name) && (!view.filter.kind.length || filter.kind.join() === "output")) filter.kind = [];
  for (const each of form.elements.kind) each.checked = kindsOf(filter).includes(each.value);
  // Other hosts or kinds are shown around the same moment.
  const stays = view.at === "start" || !(narrows(filter) || narrows(view.filter));
  show({ filter, at: stays ? view.at : "end", context: false }, "replaceState", true);
}

const jump = (at) => show({ ...view, at }, "replaceState");

async function toMatch(direction) {
  const asked = view;
  let cursor = view.at;
  try {
    for (let more = true; more && view === asked; ) {
      const page = await get(path, { ...view.filter, attempt, cursor, direction, limit: direction === "forward" ? 2 : 1 });
      const match = page.entries.find((entry) => entry.id !== asked.at);
      if (match && view === asked) return jump(match.id);
      [more, cursor] = [page.more, direction === "forward" ? page.after : page.before];
    }
    if (view === asked) note = direction === "forward" ? "No later match" : "No earlier match";
  } catch (error) {
    note = error.message;
  }
  showState();
}

form.addEventListener("input", (event) => {
  clearTimeout(typing);
  if (event.target.matches("select, [type=checkbox]")) applyForm();
  else typing = setTimeout(applyForm, 250);
});
form.addEventListener("submit", (event) => event.preventDefault());
box.addEventListener("click", async (event) => {
  const row = event.target.closest(".when")?.parentElement;
  if (!row || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.replaceState(null, "", addressOf({ ...view, at: row.dataset.id })); // "Back" returns to this line
  await show(inContext(row.dataset.id), !view.context && narrows(view.filter) && "pushState");
  box.querySelector("[aria-current] .when")?.focus({ preventScroll: true });
});
const clicks = {
  "log-more": () => unfold($("log-fields").hidden),
  "log-clear": () => (show({ filter: { kind: [] }, at: "end", context: false }, "pushState"), form.elements.text.focus()),
  "log-start": () => jump("start"),
  "log-end": () => jump("end"),
  "log-follow": () => (log.following ? ((log.following = false), showState()) : jump("end")),
  "log-previous": () => toMatch("backward"),
  "log-next": () => toMatch("forward"),
  "log-back": () => (show({ ...view, context: false }, "pushState"), box.focus()),
  "log-retry": () => log.retry(),
};
for (const [id, action] of Object.entries(clicks)) $(id).addEventListener("click", action);
addEventListener("popstate", () => show(viewOf(new URLSearchParams(location.search))));
addEventListener("click", (event) => {
  const link = event.target.closest("#attempts a"); // the filter goes along; another attempt may have other hosts
  const { host, ...filter } = view.filter;
  if (link) link.href = addressOf({ filter, at: "end" }, link.href);
});

listenForKeys(box, form.elements.text, jump);
show(viewOf(new URLSearchParams(location.search))).then(() => {
  // In a low window, the line that a link names may begin below its edge.
  const line = box.querySelector("[aria-current]")?.getBoundingClientRect();
  if (line && line.top > innerHeight - 120) scrollBy(0, box.parentElement.getBoundingClientRect().top - 12);
});
setUpMetrics(() => ({ filter: view.filter, attempt, entries: log.entries }));
poll(thisRun().interval, async () => {
  showHosts();
  if (thisRun().attempt !== attempt) await jump("end"); // the URL names no attempt, and a retry has begun
  else if (log.running) await log.look();
});
