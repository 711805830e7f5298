// Keeps a page's parts current for as long as the server marks it with data-refresh.
import { pause } from "./api.js";
import { formatTime } from "./format.js";

const served = new Map(); // each part as the server last sent it
let [updates, shown] = [0, 0]; // the numbers of the last request, and of the last that was answered
const partsOf = (page) => [...page.querySelectorAll("[data-part]")];
const layoutOf = (page) => partsOf(page).map((part) => part.id).join();

function prepare(part) {
  for (const time of part.querySelectorAll("time")) {
    time.title = time.textContent;
    time.textContent = formatTime(Date.parse(time.dateTime) / 1000);
  }
  for (const box of part.querySelectorAll("[data-scroll=end]")) box.scrollTop = box.scrollHeight;
}

const isTypedIn = (part) => Boolean(part.querySelector("[data-editing]"));

// Preserves the user's place: what is unfolded, scrolled to, focused, selected or being typed.
function replace(old, fresh) {
  if (isTypedIn(old)) return false;
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(old, true)) return false;
  if (old.querySelector("a:active, button:active, summary:active")) return false; // or the click would be lost
  served.set(fresh.id, fresh.outerHTML);
  const all = (part, selector) => [...part.querySelectorAll(selector)];
  const focusable = "a, button, summary, [tabindex]";
  const focused = all(old, focusable).indexOf(document.activeElement);
  const unfolded = all(old, "details").map((details) => details.open);
  const positions = all(old, "[data-scroll]").map((box) => {
    const following = box.dataset.scroll === "end" && box.scrollHeight - box.scrollTop - box.clientHeight < 8;
    return following ? undefined : box.scrollTop;
  });
  old.replaceWith(fresh);
  prepare(fresh);
  all(fresh, "details").forEach((details, index) => (details.open = unfolded[index] ?? false));
  all(fresh, "[data-scroll]").forEach((box, index) => (box.scrollTop = positions[index] ?? box.scrollTop));
  all(fresh, focusable)[focused]?.focus({ preventScroll: true });
  return true;
}

// Returns the seconds until the next poll, or nothing when the page is final.
async function update(seconds) {
  const turn = ++updates;
  const answer = await fetch(location.href, { redirect: "manual" });
  if (answer.type === "opaqueredirect") return location.reload(); // a viewer is ready
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  if (turn < shown) return seconds; // a later request has brought a newer page
  shown = turn;
  if (layoutOf(page) !== layoutOf(document)) {
    if (isTypedIn(document)) return seconds;
    if (!answer.ok && !page.getElementById("notice")) throw new Error(answer.statusText);
    return location.reload();
  }
  document.title = page.title;
  const changed = partsOf(page).filter((part) => part.outerHTML !== served.get(part.id));
  const postponed = changed.filter((part) => !replace(document.getElementById(part.id), part));
  return Number(page.querySelector("main").dataset.refresh) || (postponed.length ? seconds : undefined);
}

// Shows a change that the user has just made, also on a page that is final.
export const refreshParts = () => update();

async function keepCurrent() {
  const offline = document.getElementById("offline");
  let seconds = Number(document.querySelector("main").dataset.refresh);
  while (seconds) {
    await pause(seconds);
    if (document.hidden) continue;
    try {
      seconds = await update(seconds);
      offline.hidden = true;
    } catch {
      offline.hidden = false;
    }
  }
}

for (const part of partsOf(document)) served.set(part.id, part.outerHTML);
prepare(document);
keepCurrent();
