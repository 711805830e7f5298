// Fills charts_board.html: a section for each kind of metric, the enlarged chart, and what to say when there is none.
import { el } from "../dom.js";
import { Chart } from "./chart.js";
import { controls } from "./controls.js";

const SECTIONS = { model: "Model", logs: "From the logs", performance: "Performance", step_parts: "Parts of a step", system: "System" };
const FOLDED = ["step_parts"]; // at first: they are many, and the Speed tab stacks them in one chart
const byId = (id) => document.getElementById(id);

export function showBoard(board) {
  const { view } = board;
  const charts = new Map();
  const sections = Object.entries(SECTIONS).map(([key, title]) => section(view, key, title));
  const updateControls = controls(board);
  const updateEnlarged = enlarged(board, charts);
  byId("chart-sections").append(...sections.map((each) => each.element));

  function chartOf(metric) {
    if (!charts.has(metric.name)) {
      const enlarge = () => view.set({ chart: metric.name });
      const action = el("button", { class: "enlarge", type: "button", title: "Enlarge", "aria-label": `Enlarge ${metric.name}`, onclick: enlarge });
      charts.set(metric.name, board.add(new Chart(board, metric, { action, onEnter: enlarge })));
    }
    return charts.get(metric.name);
  }

  function showProblems() {
    const { problems } = board;
    const text = [...problems.slice(0, 5), ...(problems.length > 5 ? [`And ${problems.length - 5} more.`] : [])].join("\n");
    const box = byId("chart-problem");
    box.hidden = !text;
    if (box.textContent !== text) box.textContent = text;
  }

  function update() {
    const { metrics } = board;
    const names = new Set(metrics.map((metric) => metric.name));
    for (const [name, chart] of charts) if (!names.has(name) && charts.delete(name)) board.remove(chart);
    const shown = metrics.filter((metric) => view.matches(metric.name));
    for (const each of sections) each.show(shown.filter((metric) => metric.section === each.key).map(chartOf));
    byId("chart-tools").hidden = !metrics.length;
    byId("chart-keys").hidden = !shown.length;
    showEmpty(board, metrics, shown);
    showProblems();
    updateControls();
    updateEnlarged(metrics);
  }

  view.addEventListener("change", update);
  board.addEventListener("about", update);
  board.addEventListener("loaded", showProblems);
}

function section(view, key, title) {
  const [count, grid] = [el("span", { class: "quiet" }), el("div", { class: "chart-grid" })];
  const exceptions = FOLDED.includes(key) ? "opened" : "closed";
  const isOpen = () => view[exceptions].includes(key) === FOLDED.includes(key);
  const element = el("details", { id: `section-${key}`, class: "chart-section", open: isOpen(), hidden: true },
    el("summary", {}, el("h2", {}, title, " ", count)), grid);
  element.ontoggle = () => {
    const keys = view[exceptions];
    if (element.open !== isOpen()) view.set({ [exceptions]: keys.includes(key) ? keys.filter((each) => each !== key) : [...keys, key] });
  };
  // Moves as little as it can: a card that is moved loses the focus.
  function show(charts) {
    element.hidden = !charts.length;
    count.textContent = charts.length;
    const wanted = new Set(charts.map((chart) => chart.element));
    for (const card of [...grid.children]) if (!wanted.has(card)) card.remove();
    let next = grid.firstElementChild;
    for (const card of wanted) {
      if (card === next) next = next.nextElementSibling;
      else grid.insertBefore(card, next);
    }
  }
  return { key, element, show };
}

function enlarged(board, charts) {
  const dialog = byId("enlarged");
  let chart = null;
  dialog.onclose = () => dialog.open || board.view.set({ chart: null });
  dialog.onclick = (event) => event.target === dialog && dialog.close();
  return (metrics) => {
    const metric = metrics.find((each) => each.name === board.view.chart);
    if (metric?.name === chart?.metric.name) return;
    if (chart) board.remove(chart);
    chart = null;
    if (!metric) return dialog.close();
    const action = el("button", { class: "button small", type: "button", onclick: () => dialog.close() }, "Close");
    chart = board.add(new Chart(board, metric, { action, buckets: 1000 }));
    for (const [run, loaded] of charts.get(metric.name)?.loaded ?? []) chart.loaded.set(run, loaded); // until finer points come
    dialog.replaceChildren(chart.element);
    dialog.showModal();
    chart.focus();
  };
}

function showEmpty(board, metrics, shown) {
  const { runs, view } = board;
  const box = byId("chart-empty");
  const say = (key, ...words) => {
    box.hidden = !words.length;
    if (box.dataset.says !== key) box.replaceChildren(...words);
    box.dataset.says = key;
  };
  const code = (text) => el("span", { class: "code" }, text);
  const how = () => el("p", {}, "A script records them with ", code('mldiag.metrics.record("loss", value)'), ". If it only prints them, save a filter on the Logs tab as a metric.");
  if (shown.length) say("");
  else if (metrics.length) {
    const clear = el("button", { class: "button", type: "button", onclick: () => view.set({ filter: "" }) }, "Clear the filter");
    say(`filter ${view.filter}`, el("h2", {}, "No metric matches"), el("p", {}, `No name contains “${view.filter}”.`), el("p", {}, clear));
  } else if (!runs.length) say("runs", el("h2", {}, "No runs are chosen"), el("p", {}, "Add two or more, and each metric shows a curve for each."));
  else if (runs.some((run) => !run.about && !run.problem)) say("loading", el("span", { class: "spinner" }), el("h2", {}, "Reading the metrics"));
  else if (runs.some((run) => run.about?.poll_seconds)) say("waiting", el("h2", {}, "No metrics yet"), el("p", {}, "Charts appear here as soon as there are some."), how());
  else if (runs.some((run) => run.about)) say("none", el("h2", {}, "No metrics were recorded"), how());
  else say("");
}
