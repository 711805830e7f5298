// Parallel coordinates: a line for each run, through its value of each key to the metric.
import { CHARACTER, classOf, hasStopped, heightsOn, listen, nearestOf, pathsOf, ROW, rowHeight, spaced, svg, symbolAt } from "./drawing.js";

const HEIGHT = 250; // of an axis
const LEAST_GAP = 96; // between two axes. With more than fit, the plot scrolls.
const NEAR = 9; // pixels
const eased = (share) => share * share * (3 - 2 * share);

export class Parallel {
  #box;
  #line = svg("path", { class: "marked-line" });
  #ranges = new Map(); // by axis: the heights, from 0 to 1, between which a run must pass
  #drawn;

  // `narrow` is called when the user has dragged along an axis.
  constructor(box, point, narrow) {
    this.#box = box;
    this.#drag(narrow);
    listen(box, () => this.#drawn, point);
  }

  get isNarrowed() {
    return this.#ranges.size > 0;
  }

  reset() {
    this.#ranges.clear();
  }

  // Returns a test of whether a run passes through all the ranges that were dragged.
  filter({ axes, metric }) {
    const rows = { top: metric.rows.length * ROW, bottom: metric.rows.length * ROW + HEIGHT };
    const height = heightsOn(metric, rows.top, rows.bottom);
    const places = new Map([...axes.map((axis) => [axis.key.name, axis.place]), [null, (run) => (rows.bottom - height(run)) / HEIGHT]]);
    const ranges = [...this.#ranges].filter(([name]) => places.has(name));
    return (run) => ranges.every(([name, [low, high]]) => low <= places.get(name)(run) && places.get(name)(run) <= high);
  }

  draw({ runs, axes, metric, name, best }) {
    const columns = [...axes.map((axis) => ({ id: axis.key.name, title: axis.key.name, ticks: axis.ticks(6) })), { id: null, title: name, ticks: metric.ticks(5) }];
    const widest = ({ ticks }) => CHARACTER * Math.max(4, ...ticks.map(({ label }) => label.length));
    const [left, margin] = [Math.max(widest(columns[0]) + 14, 50), widest(columns.at(-1)) + 22];
    const gap = Math.max((this.#box.parentElement.clientWidth - left - margin) / axes.length, LEAST_GAP);
    const [top, width] = [34 + metric.rows.length * ROW, Math.floor(left + gap * axes.length + margin)];
    const [bottom, xOf] = [top + HEIGHT, (column) => left + column * gap];
    const yOf = (at) => bottom - at * HEIGHT;
    const last = heightsOn(metric, top, bottom);
    const spread = runs.length > 100 ? 9 : 4; // so that runs with the same value do not hide each other
    const heights = new Map(runs.map((run) => [run, [...axes.map((axis) => yOf(axis.place(run)) + (axis.isDiscrete ? spread * run.offset : 0)), last(run)]]));
    const outline = (run) =>
      heights.get(run).map((y, at, ys) => {
        const x = xOf(at);
        return at ? `C${(x - (2 * gap) / 3).toFixed(1)},${ys[at - 1].toFixed(1)} ${(x - gap / 3).toFixed(1)},${y.toFixed(1)} ${x.toFixed(1)},${y.toFixed(1)}` : `M${x},${y.toFixed(1)}`;
      }).join("");
    const column = ({ id, title, ticks }, at) => {
      const [x, isLast, range] = [xOf(at), id === null, this.#ranges.get(id)];
      const label = (y, text, more = "") => svg("text", { class: `halo ${more}`, x: x + (isLast ? 10 : -7), y: y + 4, "text-anchor": isLast ? "start" : "end" }, text);
      const room = Math.floor(gap / 7.2) - 1;
      const short = title.length > room ? `…${title.slice(1 - room)}` : title;
      const middle = Math.min(Math.max(x, short.length * 3.7), width - short.length * 3.7);
      return [
        svg("line", { class: "axis", x1: x, x2: x, y1: top, y2: bottom }),
        svg("text", { class: "title", x: middle, y: 15, "text-anchor": "middle" }, svg("title", {}, title), short),
        spaced(ticks, HEIGHT, () => 14).map((tick) => label(yOf(tick.at), tick.label)),
        isLast && metric.rows.map((text, row) => label(rowHeight(row, top), text, text === "none" ? "" : "broken")),
        range && svg("rect", { class: "range", x: x - 7, width: 14, y: yOf(range[1]), height: (range[1] - range[0]) * HEIGHT, rx: 3 }),
        svg("rect", { class: "handle", "data-column": at, x: x - 10, width: 20, y: 24, height: bottom - 16 }),
      ];
    };
    const [end, density] = [xOf(axes.length), runs.length > 1000 ? "dense" : runs.length > 100 ? "many" : "few"];
    const classes = (run) => classOf(run) + (hasStopped(run) ? " stopped" : "");
    this.#box.replaceChildren(svg("svg", { class: density, width, height: bottom + 12, "aria-hidden": true },
      pathsOf(runs, "lines", classes, outline),
      best && !best.isDimmed && svg("path", { class: "best-line", d: outline(best) }),
      this.#line,
      columns.map(column),
      pathsOf(runs, "dots", classes, (run) => symbolAt(run, metric.sideOf(run), end, last(run), density === "few" ? 3 : 1.5))));
    this.#box.setAttribute("aria-label", `Parallel coordinates of the config and ${name}`);

    let pointed = end;
    const heightAt = (run, x) => {
      const place = Math.min(Math.max((x - left) / gap, 0), axes.length);
      const [at, ys] = [Math.min(Math.floor(place), axes.length - 1), heights.get(run)];
      return ys[at] + (ys[at + 1] - ys[at]) * eased(place - at);
    };
    this.#drawn = {
      runs: runs.filter((run) => !run.isDimmed),
      outline: (run) => (heights.has(run) ? outline(run) : ""),
      placeOf: (run) => [pointed, heightAt(run, pointed)],
      nearest: (x, y) => (x < left - NEAR || x > end + NEAR ? null : nearestOf(runs, (run) => Math.abs(heightAt(run, (pointed = x)) - y), NEAR)),
      idOf: (at) => columns[at].id,
      shareAt: (y) => (bottom - Math.min(Math.max(y, 24), bottom + 8)) / HEIGHT,
    };
  }

  mark(run) {
    this.#line.setAttribute("d", run && this.#drawn ? this.#drawn.outline(run) : "");
    this.#box.classList.toggle("marking", Boolean(run));
  }

  #drag(narrow) {
    const box = this.#box;
    const shareOf = (event) => this.#drawn.shareAt(event.clientY - box.getBoundingClientRect().top);
    let [drag, wasOnAxis, frame] = [null, false];
    box.addEventListener("pointerdown", (event) => {
      const { column } = event.target.dataset;
      wasOnAxis = false;
      if (column === undefined || event.button) return;
      drag = { id: this.#drawn.idOf(column), from: shareOf(event) };
      wasOnAxis = this.#ranges.delete(drag.id);
      box.setPointerCapture(event.pointerId);
    });
    box.addEventListener("pointermove", (event) => {
      if (!drag || Math.abs(shareOf(event) - drag.from) * HEIGHT < 4) return;
      wasOnAxis = true;
      this.#ranges.set(drag.id, [drag.from, shareOf(event)].sort((a, b) => a - b));
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(narrow);
    });
    for (const type of ["pointerup", "pointercancel"]) {
      box.addEventListener(type, () => {
        if (drag && wasOnAxis) narrow();
        drag = null;
      });
    }
    box.addEventListener("click", (event) => wasOnAxis && event.preventDefault()); // it opens no run
  }
}
