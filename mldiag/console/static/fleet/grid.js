// Draws a pipeline's tasks against its runs, the oldest on the left, and moves the focus among the cells.
import { el } from "../dom.js";
import { formatCount, formatTime } from "../format.js";
import { pipelineRunLink } from "../links.js";
import { MARKS, countsInWords, lookOf, signOf, sizeOf, timeOf, verdictOf } from "./marks.js";
import { clockOf, momentOf } from "./page.js";

const MOST_INSTANCES = 1024;
const STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

export const cellKey = (row, column) => JSON.stringify([row.task ?? null, row.name, column.name]);

// The month shows only where it begins, which leaves room for more columns.
function columnHead(page, column, before) {
  const monthOf = (each) => each && formatTime(each.started_at, { month: "short" });
  const month = el("span", {}, monthOf(column) === monthOf(before) ? "" : monthOf(column));
  const title = `${column.name}: ${column.state}`;
  const link = { href: pipelineRunLink(page, column.name), title, "aria-label": `${momentOf(column.started_at)}, ${title}` };
  return el("th", { scope: "col" }, el("a", link, month, el("b", {}, formatTime(column.started_at, { day: "numeric" })), clockOf(column.started_at)));
}

// Each good run's time as a share of the row's longest, so that a lasting change stays in sight.
function levelsOf(cells) {
  const good = cells.map((cell) => (cell?.run.state === "succeeded" && sizeOf(cell) === 1 ? cell.run : {}));
  const measure = good.some((run) => run.step_time) ? "step_time" : "duration";
  const longest = Math.max(...good.map((run) => run[measure] ?? 0));
  return good.map((run) => (run[measure] ? run[measure] / longest : null));
}

function cellOf(row, column, cell, level) {
  if (!cell) return el("td", {}, el("span", { class: "absent", title: "No run" }, el("span", { class: "unseen" }, "No run")));
  const said = [sizeOf(cell) > 1 ? `${countsInWords(cell)}.` : verdictOf(cell.run), sizeOf(cell) === 1 && timeOf(cell.run)].filter(Boolean).join(" ");
  const button = el("button", {
    class: `cell ${lookOf(cell.run.mark)}${cell.run.attempt_count > 1 ? " retried" : ""}`, type: "button", tabindex: -1, title: said,
    "data-key": cellKey(row, column), "aria-haspopup": "dialog", "aria-label": `${row.name}, ${momentOf(column.started_at)}. ${said}`,
  }, signOf(cell));
  if (level) button.style.setProperty("--level", level.toFixed(2));
  return el("td", {}, button);
}

function rowOf(row, columns, isUnfolded) {
  const most = Math.max(...row.cells.map((cell) => (cell ? sizeOf(cell) : 0)));
  // A long name loses its middle, since names most often differ at their ends.
  const letters = [...row.name];
  const end = letters.length > 16 ? letters.splice(-6).join("") : "";
  const name = el("span", { class: "name", title: row.name }, el("span", { class: "cut" }, letters.join("")), el("span", {}, end));
  const fold = { class: "fold", type: "button", "data-key": `fold ${row.name}`, "data-fold": row.name, "aria-expanded": String(isUnfolded), "aria-label": `${row.name}, ${most} instances` };
  const levels = levelsOf(row.cells);
  const last = most === 1 && row.cells.find((cell) => cell?.run.state === "succeeded");
  return el("tr", { class: row.task && "instance" },
    el("th", { scope: "row" }, most > 1 ? el("button", fold, name, el("span", { class: "count" }, formatCount(most))) : name),
    columns.map((column, at) => cellOf(row, column, row.cells[at], levels[at])).reverse(),
    el("td", { class: "figure quiet last" }, last ? timeOf(last.run) : ""));
}

function moreOf(task, { tasks, has_more_instances: hasMore }, columns) {
  const button = el("button", { class: "fold more", type: "button", "data-key": `more ${task}`, "data-more": task }, "Show more");
  const content = tasks.length < MOST_INSTANCES ? button : "The runs table lists the others.";
  return hasMore && el("tr", { class: "instance" }, el("th", {}, content), el("td", { colspan: columns.length + 1 }));
}

// `unfolded` has the API's answer for each task that shows its instances, by name.
export function gridOf(page, found, unfolded) {
  const columns = found.pipeline_runs;
  const rows = found.tasks.map((row) => {
    const own = unfolded.get(row.name);
    return [rowOf(row, columns, Boolean(own)), own && [own.tasks.map((each) => rowOf(each, columns, false)), moreOf(row.name, own, columns)]].filter(Boolean);
  });
  const heads = columns.map((column, at) => columnHead(page, column, columns[at + 1])).reverse();
  const body = el("tbody", {}, rows);
  body.querySelector("tr:has(.cell) td:nth-last-child(1 of :has(.cell)) .cell")?.setAttribute("tabindex", 0);
  return [el("thead", {}, el("tr", {}, el("th", { scope: "col" }, "Task"), heads, el("th", { scope: "col", class: "figure last" }, "Last good run"))), body];
}

export function keyOf(grid) {
  const item = (look, sign, text) => el("li", {}, el("span", { class: `sign ${look}`, "aria-hidden": "true" }, sign), text);
  const shown = Object.entries(MARKS).filter(([look], at) => at < 4 || grid.querySelector(`.cell.${look}`));
  return [
    shown.map(([look, [sign, text]]) => item(look, sign, text)),
    grid.querySelector(".retried") && item("same retried", "", "Retried"),
    el("li", { class: "explained" }, "Each run is compared with its task's last good run. A cell's fill shows its step time, or else its duration."),
  ];
}

// The grid is one stop for the Tab key, and the arrow keys move within it.
export function moveWithArrows(grid) {
  grid.addEventListener("focusin", ({ target }) => {
    if (!target.matches(".cell")) return;
    for (const cell of grid.querySelectorAll(".cell[tabindex='0']")) cell.tabIndex = -1;
    target.tabIndex = 0;
  });
  grid.addEventListener("keydown", (event) => {
    if (!STEPS[event.key] || !event.target.matches(".cell")) return;
    event.preventDefault();
    const [down, right] = STEPS[event.key];
    let [row, column] = [event.target.closest("tr").rowIndex, event.target.closest("td").cellIndex];
    while (grid.rows[(row += down)] && (column += right) > 0 && column < grid.rows[0].cells.length) {
      const next = grid.rows[row].cells[column]?.querySelector(".cell");
      if (next) return next.focus();
    }
  });
}
