// Opens a run's charts around the step that the address names, and offers the way back to the whole range.
import { get, segment } from "../api.js";
import { el } from "../dom.js";
import { formatCount, formatTime } from "../format.js";

export function showStep(board) {
  const { view } = board;
  const [box, range, remove] = ["marked-step", "step-range", "step-remove"].map((id) => document.getElementById(id));
  let [asked, problem] = [null, null];

  async function find(run) {
    const { step, time } = view;
    const matching = view.filter ? board.metrics.filter((metric) => view.matches(metric.name)) : [];
    const name = (matching.find((metric) => metric.name === view.filter) ?? matching[0])?.name;
    asked = Infinity;
    try {
      const moment = await get(`runs/${segment(run.id)}/moment`, { step, time, name, attempt: run.attempt });
      problem = null;
      if (view.step !== null) board.setMoment({ ...moment, given: step });
    } catch (error) {
      [asked, problem] = [run.revision, error]; // a live run may yet reach the step
      update();
    }
  }

  function update() {
    const { moment, runs: [run] } = board;
    if (view.step !== null && run?.about && run.revision > (asked ?? 0)) find(run);
    box.hidden = view.step === null || !(moment || problem);
    if (box.hidden) return;
    const narrowed = Boolean(board.around || view.zoom);
    range.hidden = !moment;
    range.textContent = narrowed ? "Show the whole range" : "Zoom to the step";
    range.onclick = () => (narrowed ? view.showWhole() : view.set({ whole: false }));
    const step = `step ${formatCount(view.step)}`;
    const counts = moment && ![null, view.step].includes(moment.step) && Math.abs(moment.step - view.step) > 1;
    const [lead, rest] = moment
      ? [board.around ? `Around ${step}` : `Marked: ${step}`, `${counts ? ` of ${moment.name}, at training step ${formatCount(moment.step)}` : ""} · ${formatTime(moment.time)}`]
      : ["", problem.message];
    const words = box.firstElementChild;
    if (words.textContent !== lead + rest) words.replaceChildren(el("b", {}, lead), el("span", { class: moment ? "quiet" : "warning" }, rest));
  }

  remove.onclick = () => {
    view.set({ step: null, time: null, whole: false });
    board.setMoment(null);
    document.getElementById("chart-filter").focus();
  };
  view.addEventListener("change", update);
  board.addEventListener("about", update);
}
