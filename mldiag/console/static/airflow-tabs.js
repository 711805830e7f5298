// Runs in Airflow's own page, where it outlives the pages in the frame, and keeps each of mldiag's tabs on what
// Airflow has selected. Airflow switches a tab by setting the frame's src. That adds a step to the browser's history
// in which only the frame changes, so Back would show the last task's run under this task's header.
const root = new URL("../", import.meta.url);
const tabs = new WeakMap(); // for each frame: the address that it was last sent to
const visited = new Map(); // for each such address: the paths that the user has reached from it

const isTab = (frame) => ["task", "dag-run", "dag"].some((name) => frame.src?.startsWith(`${root}${name}?`));

// Airflow drops the try from its address when another tab is opened, so the address before this one counts too.
function selectedTry() {
  const taskOf = (url) => decodeURIComponent(url.pathname).replace(/\/(logs|details|plugin\/.*)?\/?$/, "").replace(/\/$/, "");
  const before = window.navigation?.entries()[navigation.currentEntry.index - 1]?.url;
  const addresses = [location.href, before].filter(Boolean).map((each) => new URL(each));
  const numbers = addresses.filter((url) => taskOf(url) === taskOf(location)).map((url) => url.searchParams.get("try_number"));
  return numbers.find((number) => /^[1-9]\d{0,8}$/.test(number));
}

function wanted(frame) {
  const number = frame.src.startsWith(`${root}task?`) && selectedTry();
  return number ? `${frame.src}&try=${number}` : frame.src;
}

// Returns the frame's window, or nothing while it shows a viewer on another host name.
function windowOf(frame) {
  return frame.contentDocument ? frame.contentWindow : null;
}

function open(frame) {
  tabs.set(frame, wanted(frame));
  // A slow store must not leave the old page on show. Replacing also cancels the navigation that adds the step.
  windowOf(frame)?.document.documentElement.style.setProperty("visibility", "hidden");
  frame.contentWindow.location.replace(tabs.get(frame));
}

// The history can still bring back a page of another task, for example after a reload.
function checkLoaded(frame) {
  const page = windowOf(frame);
  if (!page || page.document.documentElement.style.visibility) return;
  const paths = visited.get(tabs.get(frame)) ?? new Set();
  visited.set(tabs.get(frame), paths);
  const path = page.location.pathname + (page.location.pathname.endsWith("/task") ? page.location.search : "");
  const isRestored = page.performance.getEntriesByType("navigation")[0]?.type === "back_forward";
  if (isRestored && !paths.has(path)) open(frame);
  else paths.add(path);
}

function follow(frame) {
  tabs.set(frame, frame.src);
  new MutationObserver(() => isTab(frame) && open(frame)).observe(frame, { attributeFilter: ["src"] });
  const timer = setInterval(() => {
    if (!frame.isConnected) clearInterval(timer);
    else if (isTab(frame) && wanted(frame) !== tabs.get(frame)) open(frame);
  }, 200);
}

function loaded(frame) {
  if (!(frame instanceof HTMLIFrameElement && isTab(frame))) return;
  if (!tabs.has(frame)) follow(frame);
  if (wanted(frame) !== tabs.get(frame)) open(frame);
  else checkLoaded(frame);
}

document.addEventListener("load", (event) => event.isTrusted && loaded(event.target), true);
document.querySelectorAll("iframe").forEach(loaded);
