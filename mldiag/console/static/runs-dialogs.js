// The dialogs that add a filter and choose the columns.
import { get } from "./api.js";
import { el, showProblem } from "./dom.js";
import { counted } from "./format.js";
import { standardColumns } from "./runs-columns.js";
import { currentView, splitField, toggled, valueIn } from "./runs-view.js";

const MOST_CHOICES = 150;
const prefixed = (kind, counts) => Object.entries(counts).map(([name, count]) => [`${kind}.${name}`, count]);
const allFields = (fields) => [...prefixed("metric", fields.metrics), ...prefixed("config", fields.config)];

// `runs` are the visible runs, whose values are suggested.
export function askForFilter(fields, runs, go) {
  const dialog = document.getElementById("filter-dialog");
  const [form, alert] = [dialog.querySelector("form"), dialog.querySelector(".alert")];
  const { field, operator, value } = form.elements;
  const names = [...allFields(fields).map(([name]) => name), "step", "duration"];
  const suggest = (id, values) => document.getElementById(id).replaceChildren(...values.map((value) => el("option", { value })));
  // A name without its prefix, such as "loss", is accepted.
  const named = () => [field.value, `metric.${field.value}`, `config.${field.value}`].find((name) => names.includes(name)) ?? field.value.trim();

  suggest("field-names", names);
  field.oninput = () => {
    const values = named().startsWith("config.") ? runs.map((run) => valueIn(run, named())) : [];
    suggest("field-values", [...new Set(values.filter((each) => each !== undefined).map(String))]);
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    const written = /["=!<>~]|\s$/.test(named()) ? JSON.stringify(named()) : named();
    const gap = value.value.startsWith("=") ? " " : "";
    const where = `${written}${operator.value}${gap}${value.value}`;
    try {
      await get("runs", { where, limit: 1 }); // a mistake is explained while it can still be corrected
    } catch (error) {
      return showProblem(alert, error);
    }
    dialog.close();
    go({ where: [...new Set([...currentView().where, where])] });
  };
  form.reset();
  showProblem(alert, null);
  dialog.showModal();
}

// `shown` are the visible columns, and `dropped` those that gave way for lack of room.
export function askForColumns(fields, shown, dropped, go) {
  const dialog = document.getElementById("columns-dialog");
  const [finder, choices] = [dialog.querySelector("input"), dialog.querySelector(".choices")];
  const counts = new Map(allFields(fields));
  const view = currentView();
  let { hide, show } = { hide: [...view.hide, ...dropped.filter((field) => !splitField(field)[0])], show: view.show };
  let chosen = shown;
  const names = [...new Set([...shown, ...counts.keys()])];

  const choice = (field, title = splitField(field)[1]) => {
    const isStandard = !splitField(field)[0];
    const onchange = ({ target }) => {
      chosen = toggled(chosen, field);
      [hide, show] = [hide, show].map((list) => list.filter((each) => each !== field));
      if (isStandard) (target.checked ? show : hide).push(field);
      const column = chosen.filter((each) => splitField(each)[0]);
      go({ column: column.length ? column : ["none"], hide, show, page: view.page });
    };
    const box = el("input", { type: "checkbox", checked: chosen.includes(field), onchange });
    return el("label", {}, box, el("span", {}, title), !isStandard && el("small", { class: "quiet" }, counted(counts.get(field) ?? 0, "run")));
  };
  const standard = () => el("fieldset", {}, el("legend", {}, "Run"), standardColumns(view).map(({ field, title }) => choice(field, title)));
  const section = (kind, title) => {
    const wanted = finder.value.trim().toLowerCase();
    const found = names.filter((field) => splitField(field)[0] === kind && splitField(field)[1].toLowerCase().includes(wanted));
    const note = found.length > MOST_CHOICES ? `Type to find the other ${found.length - MOST_CHOICES}.` : !found.length && "None.";
    return el("fieldset", {}, el("legend", {}, title), found.slice(0, MOST_CHOICES).map((field) => choice(field)), note && el("p", { class: "quiet" }, note));
  };
  finder.oninput = () => choices.replaceChildren(standard(), section("metric", "Last metrics"), section("config", "Config"));
  finder.value = "";
  finder.oninput();
  dialog.showModal();
}
