// The toolbar of charts_board.html, and its list of marks.
import { el } from "../dom.js";
import { formatCount, formatTime } from "../format.js";
import { MOST_LINES } from "./board.js";
import { markSymbol } from "./readout.js";

const byId = (id) => document.getElementById(id);

// Returns a function that brings the controls up to date.
export function controls(board) {
  const { view } = board;
  const [filter, axis, smooth, log, reset] = ["filter", "x", "smooth", "log", "reset"].map((name) => byId(`chart-${name}`));
  filter.value = view.filter;
  filter.oninput = () => view.set({ filter: filter.value });
  axis.onchange = () => view.set({ chosenX: axis.value, zoom: null });
  smooth.oninput = () => view.set({ smooth: Number(smooth.value) });
  log.onclick = () => view.set({ log: !view.log });
  const full = byId("chart-full"); // only the overlay has it
  full?.addEventListener("click", () => view.set({ full: !view.full }));
  reset.onclick = () => view.showWhole();
  const parts = [picker(board, "rank", "ranks", "lowest"), picker(board, "host", "hosts", "first"), markList(board)];
  return () => {
    if (filter.value !== view.filter) filter.value = view.filter;
    if (axis.value !== view.x) axis.value = view.x;
    smooth.value = view.smooth;
    byId("chart-smooth-value").textContent = view.smooth.toFixed(2);
    log.setAttribute("aria-pressed", view.log);
    full?.setAttribute("aria-pressed", view.full);
    reset.disabled = !view.zoom && !board.around;
    for (const update of parts) update();
  };
}

function picker(board, name, key, usual) {
  const { view } = board;
  const details = byId(`${name}-picker`);
  const [summary, list] = details.children;
  let offered = [];
  addEventListener("pointerdown", (event) => details.contains(event.target) || (details.open = false));
  details.onkeydown = (event) => {
    if (event.key !== "Escape") return;
    details.open = false;
    summary.focus();
  };
  const choose = (chosen) => view.set({ [key]: chosen });
  const toggle = (value) => choose(offered.filter((each) => view[key].includes(each) !== (each === value)));
  const button = (text, chosen) => el("button", { class: "button small", type: "button", onclick: () => choose(chosen) }, text);

  return () => {
    const chosen = view[key];
    const all = [...new Set([...board.runs.flatMap((run) => run.about?.[key] ?? []), ...chosen])];
    all.sort((a, b) => String(a).localeCompare(b, "en", { numeric: true }));
    details.hidden = !chosen.length && !board.runs.some((run) => run.about?.[key].length > 1);
    summary.lastElementChild.textContent = chosen.length > 3 || (name === "host" && chosen.length) ? `${chosen.length} of ${all.length}` : chosen.join(", ") || usual;
    if (JSON.stringify(all) !== JSON.stringify(offered)) {
      offered = all;
      list.replaceChildren(
        el("div", { class: "actions" }, button(all.length > MOST_LINES ? `First ${MOST_LINES}` : "All", all.slice(0, MOST_LINES)), button(`Only the ${usual}`, [])),
        ...all.map((value) => el("label", {}, el("input", { type: "checkbox", onchange: () => toggle(value) }), name === "rank" ? `rank ${value}` : value)),
      );
    }
    list.querySelectorAll("input").forEach((box, index) => {
      box.checked = chosen.includes(offered[index]);
      box.disabled = !box.checked && chosen.length >= MOST_LINES;
    });
  };
}

function markList(board) {
  const { view } = board;
  const [button, dialog, show] = ["open-marks", "marks", "show-marks"].map(byId);
  show.onchange = () => view.set({ marks: show.checked });
  const listed = () => board.marks.filter((mark) => mark.kind !== "step");

  const row = (mark) => {
    const steps = [...new Set([mark.step, mark.end_step])].filter((step) => step !== null).map(formatCount).join("–");
    const zoom = () => {
      const margin = Math.max(3 * (mark.to - mark.from), view.x === "step" ? 25 : 30);
      view.zoomTo(mark.from - margin, mark.to + margin);
      dialog.close();
    };
    return el("tr", {},
      el("td", {}, markSymbol(mark.kind), el("b", {}, mark.title), board.runs.length > 1 && ` of ${mark.run.label}`, el("div", { class: "quiet" }, mark.message)),
      el("td", { class: "whole" }, steps),
      el("td", { class: "whole quiet" }, formatTime(mark.time)),
      el("td", { class: "figure" }, mark.from !== null && el("button", { class: "button small", type: "button", "aria-label": `Zoom to ${mark.title}`, onclick: zoom }, "Zoom")));
  };
  button.onclick = () => {
    dialog.querySelector("tbody").replaceChildren(...listed().toSorted((a, b) => a.time - b.time).map(row));
    dialog.showModal();
  };
  return () => {
    button.hidden = !listed().length;
    button.lastElementChild.textContent = view.marks ? listed().length : "off";
    show.checked = view.marks;
  };
}
