// The dialog that downloads the table, or the ticked runs' points, as one file.
import { address, segment } from "./api.js";
import { counted, formatCount } from "./format.js";
import { LIMITS, ticked } from "./runs-ticks.js";
import { filtersOf } from "./runs-view.js";

export function askToExport(view, { total, index }, what) {
  const dialog = document.getElementById("export-dialog");
  const [form, link] = [dialog.querySelector("form"), dialog.querySelector("a")];
  const run = [...ticked.keys()].map(segment);
  const offer = (value, reason, text) => {
    const choice = form.querySelector(`[name=what][value=${value}]`);
    choice.disabled = Boolean(reason);
    choice.closest("label").querySelector("small").textContent = reason || text;
    return choice;
  };
  const choices = [
    offer("runs", index.progress !== null && "The store is still being indexed, so the file would lack some runs.",
      `${counted(total, "run")}, from all pages, each with its label, tags, note, config and last metrics.`),
    offer("points", (!run.length && "Tick some runs first.") || (run.length > LIMITS.export && `One file holds the points of ${formatCount(LIMITS.export)} runs at most.`),
      `Every point of ${counted(run.length, "run")}, each with its run's config.`),
  ].filter((choice) => !choice.disabled);
  form.onchange = () => {
    const data = new FormData(form);
    const [kind, format] = [data.get("what"), data.get("format")];
    const query = kind === "points" ? { run } : { ...filtersOf(view), sort: view.sort };
    link.href = address(`api/v1/exports/${kind}`, { ...query, format, spreadsheet: format === "csv" ? 1 : null });
    link.hidden = !kind;
  };
  link.onclick = () => dialog.close();
  Object.assign(choices.find((choice) => choice.value === what) ?? choices[0] ?? {}, { checked: true });
  form.onchange();
  dialog.showModal();
}
