// The button that profiles a pipeline run's running tasks, and its report.
import { send } from "./api.js";
import { el, prose } from "./dom.js";
import { counted } from "./format.js";
import { runLink } from "./links.js";

const report = document.getElementById("requested");

function show(title, ...content) {
  const close = el("button", { class: "button small", type: "button", onclick: () => (report.hidden = true) }, "Close");
  report.hidden = false;
  report.replaceChildren(el("h2", {}, title, close), ...content);
}

function showRequests(tasks) {
  const requested = tasks.filter((task) => task.session);
  const line = (task) => [
    el("dt", {}, el("a", { href: runLink(task.run_id, "/sessions") }, task.title)),
    el("dd", { class: task.session ? null : "warning" }, prose(task.message)),
  ];
  const title = requested.length ? `Requested a profile of ${counted(requested.length, "task")}` : "No profile was requested";
  const refusedFirst = [...tasks.filter((task) => !task.session), ...requested];
  show(title, tasks.length ? el("dl", { "data-scroll": true, tabindex: 0 }, refusedFirst.map(line)) : el("p", {}, "No task is running now."));
}

// On the document, because the button is replaced as the pipeline run goes on.
document.addEventListener("click", async ({ target }) => {
  if (target.id !== "profile") return;
  show("Requesting the profiles…");
  try {
    showRequests((await send("POST", target.dataset.path)).tasks);
  } catch (error) {
    show("No profile was requested", el("p", { class: "bad" }, prose(error.message)));
  }
});
