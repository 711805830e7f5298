// Log-based metrics: the list, and the dialog that makes one from the filter.
import { address, get, segment, send } from "../api.js";
import { el, showProblem, thisRun } from "../dom.js";
import { previewOf, wordsIn } from "./preview.js";
import { describe } from "./view.js";

const $ = (id) => document.getElementById(id);
const run = `runs/${segment(thisRun().run)}`;
const chartOf = (name) => address(`${run}/charts`, { filter: name, x: "step" });
const [dialog, form] = [$("metric-dialog"), $("metric-form")];
const fields = form.elements;
const scopeOf = (metric) => [...fields.scope.options].find((option) => option.value === metric.scope).text;
let source, stop, typing, named;

async function list() {
  try {
    const { metrics, problems } = await get(`${run}/log-metrics`);
    const table = $("log-metrics").querySelector("table");
    table.tBodies[0].replaceChildren(...metrics.map(rowOf));
    table.hidden = !metrics.length;
    $("log-metrics-none").hidden = metrics.length > 0;
    showProblem($("log-metrics-problem"), problems.length ? new Error(problems.join("\n")) : null);
  } catch (error) {
    showProblem($("log-metrics-problem"), error);
  }
}

function rowOf(metric) {
  const attributes = { class: "button small danger", type: "button", "aria-label": `Delete ${metric.name}` };
  const cells = [
    el("a", { href: chartOf(metric.name) }, metric.name),
    metric.number_after ? `The number after “${metric.number_after}”` : "A count",
    describe(metric.filter),
    scopeOf(metric),
    metric.created_by,
  ];
  const remove = thisRun().mayEdit && el("button", { ...attributes, onclick: () => askToDelete(metric) }, "Delete");
  return el("tr", {}, cells.map((cell) => el("td", {}, cell)), el("td", { class: "figure" }, remove));
}

function askToDelete(metric) {
  const question = $("metric-delete");
  question.querySelector("h2").textContent = `Delete ${metric.name}?`;
  question.querySelector("p").textContent = `${scopeOf(metric)} loses its chart, for everyone. The log stays as it is.`;
  $("metric-delete-confirm").onclick = async () => {
    question.close();
    try {
      await send("DELETE", `${run}/log-metrics/${segment(metric.name)}`);
      await list();
      $("log-metrics").focus();
    } catch (error) {
      showProblem($("log-metrics-problem"), error);
    }
  };
  question.showModal();
}

const counting = () => fields.takes.value === "count";
const taking = () => ({ number_after: counting() ? null : fields.number_after.value, step_after: fields.step_after.value.trim() || "step" });

function changed() {
  $("metric-word").hidden = $("metric-words").hidden = fields.number_after.disabled = counting();
  const word = counting() ? source.filter.text || source.filter.severity || source.filter.name || "lines" : fields.number_after.value;
  if (!named) fields.metric.value = word.replace(/^[\s'"=:]+|[\s'"=:]+$/g, "").replace(/\s+/g, "_").slice(0, 100);
  stop?.abort();
  clearTimeout(typing);
  $("metric-preview").setAttribute("aria-busy", true);
  typing = setTimeout(preview, 200);
}

async function preview() {
  const [box, wanted] = [$("metric-preview"), taking()];
  const { signal } = (stop = new AbortController());
  try {
    if (wanted.number_after?.trim() === "") {
      box.replaceChildren(el("p", { class: "quiet" }, "Give the word that comes before the number, as loss does in loss=0.31."));
    } else {
      const found = await get(`${run}/logs/preview`, { ...source.filter, ...wanted, attempt: source.attempt }, signal);
      box.replaceChildren(...previewOf(found, wanted));
    }
  } catch (error) {
    if (signal.aborted) return;
    box.replaceChildren(el("p", { class: "bad" }, error.message));
  }
  box.setAttribute("aria-busy", false);
}

function open(current) {
  [source, named] = [current, false];
  form.reset();
  const words = wordsIn(source.entries);
  const searched = source.filter.text?.toLowerCase().replace(/^[\s'"]+|[\s'"=:]+$/g, "");
  fields.number_after.value = words.find((word) => word.toLowerCase() === searched) ?? words.find((word) => /^loss$/i.test(word)) ?? "";
  if (!fields.number_after.value && (source.filter.severity || (searched && !words.length))) fields.takes.value = "count";
  const choose = (word) => () => ((fields.number_after.value = word), changed());
  $("metric-words").replaceChildren(...words.map((word) => el("button", { class: "word", type: "button", onclick: choose(word) }, word)));
  $("metric-filter").textContent = describe(source.filter);
  $("metric-preview").replaceChildren(el("p", { class: "quiet" }, "Reading the log…"));
  showProblem($("metric-problem"), null);
  changed();
  dialog.showModal();
}

async function save(event) {
  event.preventDefault();
  $("metric-save").disabled = true;
  try {
    const body = { name: fields.metric.value, scope: fields.scope.value, filter: source.filter, ...taking() };
    const { name } = await send("POST", `${run}/log-metrics`, body);
    dialog.close();
    $("metric-saved-title").textContent = `${name} is saved`;
    $("metric-saved").querySelector("a").href = chartOf(name);
    $("metric-saved").showModal();
    list();
  } catch (error) {
    showProblem($("metric-problem"), error);
  }
  $("metric-save").disabled = false;
}

// `current` gives the {filter, attempt, entries} that are shown.
export function setUpMetrics(current) {
  $("log-create").addEventListener("click", () => open(current()));
  form.addEventListener("submit", save);
  form.addEventListener("input", ({ target }) => {
    if (target === fields.metric) named = true;
    else if (target !== fields.scope) changed();
  });
  for (const button of document.querySelectorAll("dialog[id^=metric-] [data-close]")) {
    button.addEventListener("click", () => button.closest("dialog").close());
  }
  list();
}
