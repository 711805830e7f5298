// The Speed tab: keeps the chart and the flame graph on one rank, and current. The server draws the rest.
import { poll, segment } from "../api.js";
import { el, thisRun } from "../dom.js";
import { flameSection } from "./flame_section.js";
import { timelineSection } from "./timeline_section.js";

const given = (name) => JSON.parse(document.getElementById("findings").dataset[name]);
const partNames = given("partNames");
const runPath = `runs/${segment(thisRun().run)}`;
const choosers = [...document.querySelectorAll("select.rank")];

// The address holds the user's choices, so that a view can be shared.
const choices = {
  query: new URLSearchParams(location.search),
  writing: undefined,
  get(key) {
    return this.query.get(key) ?? "";
  },
  set(changes) {
    for (const [key, value] of Object.entries(changes)) value ? this.query.set(key, value) : this.query.delete(key);
    // Browsers refuse a flood of changes to the address, as a held key makes.
    clearTimeout(this.writing);
    this.writing = setTimeout(() => history.replaceState(null, "", Object.assign(new URL(location.href), { search: this.query })), 100);
  },
};
const sections = [timelineSection(runPath, partNames), flameSection(runPath, partNames, choices)];

// The rank that the user chose, or else the slow one, or else the lowest.
function showRank() {
  const [ranks, slow] = [given("ranks"), given("slowRanks")];
  const rank = ranks.find((each) => String(each) === choices.get("rank")) ?? slow[0] ?? ranks[0] ?? 0;
  const labels = ranks.map((each) => (slow.includes(each) ? `${each} (slow)` : String(each)));
  for (const chooser of choosers) {
    chooser.parentElement.hidden = ranks.length < 2;
    if (String([...chooser.options].map((option) => option.text)) !== String(labels)) {
      chooser.replaceChildren(...ranks.map((value, at) => el("option", { value }, labels[at])));
    }
    if (chooser.value !== String(rank)) chooser.value = rank;
  }
  return rank;
}

function look() {
  const subject = { attempt: thisRun().attempt, rank: showRank() };
  return Promise.all(sections.map((section) => section.load(subject)));
}

for (const chooser of choosers) {
  chooser.addEventListener("change", () => {
    choices.set({ rank: chooser.value });
    look();
  });
}

// A finding's place and a rank's bar are links to this page, which need not load it again.
addEventListener("click", async (event) => {
  const link = event.target.closest?.("a[data-choice]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const url = new URL(link.href);
  choices.set({ ...Object.fromEntries(url.searchParams), role: "" });
  await look();
  document.querySelector(url.hash).scrollIntoView({ block: "nearest" });
});

// The heading may learn of the end first, so the page looks once more after it.
let wasRunning = thisRun().running;
await look();
if (["#flame", "#over-time"].includes(location.hash)) document.querySelector(location.hash).scrollIntoView(); // it was hidden on loading
poll(thisRun().interval, async () => {
  const { running } = thisRun();
  const hasFailed = () => sections.some((section) => section.hasFailed());
  if (wasRunning || running || hasFailed()) await look();
  wasRunning = running;
  return running || hasFailed();
});
