// The Profiles tab: keeps the list of sessions current.
import { get, poll, segment } from "../api.js";
import { showProblem, thisRun } from "../dom.js";
import { offerCapture } from "./capture.js";
import { sessionCard } from "./card.js";

const PER_PAGE = 20;
const [list, pages, problem] = ["sessions", "pages", "sessions-problem"].map((id) => document.getElementById(id));
const runPath = `runs/${segment(thisRun().run)}`;
let cards = new Map(); // by attempt and id
let titles = new Map(); // of attempts
let latest = 0;
let toFocus = null; // a new card, for whichever poll draws it: a later one may overtake the first

const keyOf = (session) => JSON.stringify([session.attempt, session.id]);
const pageNumber = () => Math.max(1, parseInt(new URLSearchParams(location.search).get("page"), 10) || 1);

function goTo(page, attempt = list.dataset.attempt) {
  const url = new URL(location.href);
  page > 1 ? url.searchParams.set("page", page) : url.searchParams.delete("page");
  if (attempt !== list.dataset.attempt) {
    for (const key of ["attempt", "try"]) url.searchParams.delete(key);
    return location.assign(url);
  }
  if (url.href !== location.href) history.pushState(null, "", url);
  return look();
}

// A card is rebuilt only when its session has changed, and keeps what was unfolded and focused.
function cardOf(session) {
  const key = keyOf(session);
  const title = titles.size > 1 ? titles.get(session.attempt) : null;
  const [shown, old] = [JSON.stringify([session, title]), cards.get(key)];
  if (old?.shown === shown) return [key, old];
  const element = sessionCard(session, title, runPath);
  if (old) {
    const focused = old.element.contains(document.activeElement);
    for (const { dataset } of old.element.querySelectorAll("details[open]")) {
      element.querySelector(`details[data-name=${dataset.name}]`)?.setAttribute("open", "");
    }
    old.element.replaceWith(element);
    if (focused) element.focus({ preventScroll: true });
    if (old.state !== session.state) document.getElementById("news").textContent = `${session.id}: ${session.state}`;
  }
  return [key, { shown, element, state: session.state }];
}

async function look() {
  const [turn, offset] = [++latest, (pageNumber() - 1) * PER_PAGE];
  try {
    const { total, sessions } = await get(`${runPath}/profiles`, { attempt: list.dataset.attempt, limit: PER_PAGE, offset });
    if (sessions.some((session) => !titles.has(session.attempt))) {
      const { attempts } = await get(runPath);
      const title = (a) => (a.try_number ? `Try ${a.try_number}${a.superseded ? " of an earlier DAG run" : ""}` : `Attempt ${a.number}`);
      titles = new Map(attempts.map((a) => [a.id, title(a)]));
    }
    if (turn !== latest) return;
    if (total && offset >= total) return await goTo(Math.ceil(total / PER_PAGE));
    cards = new Map(sessions.map(cardOf));
    const elements = [...cards.values()].map((card) => card.element);
    for (const child of [...list.children]) if (!elements.includes(child)) child.remove();
    elements.forEach((element, at) => list.children[at] === element || list.insertBefore(element, list.children[at] ?? null));
    cards.get(toFocus)?.element.focus();
    toFocus = null;
    document.getElementById("no-sessions").hidden = total > 0;
    pages.hidden = total <= PER_PAGE;
    const [range, newer, older] = pages.children;
    range.textContent = `${offset + 1}–${offset + sessions.length} of ${total}`;
    [newer.disabled, older.disabled] = [!offset, offset + PER_PAGE >= total];
    showProblem(problem, null);
  } catch (error) {
    list.querySelector(".empty")?.remove();
    showProblem(problem, error);
  }
}

pages.addEventListener("click", ({ target }) => target.value && goTo(pageNumber() + Number(target.value)));
addEventListener("popstate", look);
offerCapture(runPath, (session) => {
  toFocus = keyOf(session);
  return goTo(1, list.dataset.attempt && session.attempt);
});

// The heading may learn of the end first, so the list polls once more after it.
let wasRunning = thisRun().running;
await look();
poll(thisRun().interval, async () => {
  const { running } = thisRun();
  if (wasRunning || running || !problem.hidden) await look();
  wasRunning = running;
  return running || !problem.hidden;
});
