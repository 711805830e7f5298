// The metric against one config key.
import { el } from "../dom.js";
import { CHARACTER, classOf, hasStopped, heightsOn, listen, nearestOf, pathsOf, ROW, rowHeight, spaced, svg, symbolAt } from "./drawing.js";

const HEIGHT = 210; // of the scale and its margins
const NEAR = 24; // pixels

export class Scatter {
  #box = el("div", { class: "sweep-plot", tabindex: 0, role: "application", "aria-roledescription": "chart", "aria-describedby": "sweep-keys" });
  #scale = el("span", { class: "quiet" });
  #ring = svg("circle", { class: "ring", r: 8, visibility: "hidden" });
  #drawn;

  constructor(name, point) {
    this.element = el("figure", { class: "card sweep-card", "data-key": name }, el("figcaption", {}, el("h3", {}, name), this.#scale), this.#box);
    listen(this.#box, () => this.#drawn, point);
  }

  draw(axis, { runs, metric, name, best }) {
    const width = this.#box.clientWidth;
    const [top, ticks] = [10 + metric.rows.length * ROW, metric.ticks(4)];
    const [bottom, right] = [top + HEIGHT - 36, width - 12];
    const left = 14 + CHARACTER * Math.max(4, ...ticks.map(({ label }) => label.length));
    const across = axis.ticks(Math.max(Math.round((right - left) / 58), 2));
    const heightOf = heightsOn(metric, top, bottom);
    // Runs with the same value would hide each other, so they are spread a little.
    const spread = axis.isDiscrete ? Math.min((right - left) / across.length / 5, runs.length > 100 ? 24 : 9) : 0;
    const places = new Map(runs.map((run) => [run, [left + axis.place(run) * (right - left) + spread * run.offset, heightOf(run)]]));
    const radius = runs.length > 1000 ? 1.8 : runs.length > 100 ? 2.8 : 4.2;
    const level = (y, label, more = "") => [
      svg("line", { class: `grid ${more}`, x1: left, x2: right, y1: y, y2: y }),
      svg("text", { class: more, x: left - 7, y: y + 4, "text-anchor": "end" }, label),
    ];
    const labels = spaced(across, right - left, ({ label }) => label.length * CHARACTER + 6);
    const centred = ({ at, label }) => Math.min(left + at * (right - left), width - (label.length * CHARACTER) / 2);
    const star = best && places.get(best);
    this.#box.replaceChildren(svg("svg", { width, height: bottom + 26, "aria-hidden": true },
      ticks.map(({ at, label }) => level(bottom - at * (bottom - top), label)),
      metric.rows.map((label, row) => level(rowHeight(row, top), label, label === "none" ? "row" : "row broken")),
      svg("line", { class: "edge", x1: left, x2: right, y1: bottom, y2: bottom }),
      labels.map((tick) => svg("text", { x: centred(tick), y: bottom + 19, "text-anchor": "middle" }, tick.label)),
      pathsOf(runs, "dots", (run) => classOf(run) + (hasStopped(run) ? " stopped" : ""), (run) => symbolAt(run, metric.sideOf(run), ...places.get(run), radius)),
      star && svg("circle", { class: "ring best", cx: star[0], cy: star[1], r: radius + 3.5 }),
      this.#ring));
    this.#box.setAttribute("aria-label", `${name} against ${axis.key.name}`);
    this.#scale.textContent = axis.key.scale === "log" ? "log scale" : "";
    this.#drawn = {
      runs: runs.filter((run) => !run.isDimmed).sort((a, b) => axis.place(a) - axis.place(b)),
      placeOf: (run) => places.get(run),
      nearest: (x, y) => nearestOf(runs, (run) => Math.hypot(places.get(run)[0] - x, places.get(run)[1] - y), NEAR),
    };
  }

  mark(run) {
    const place = run && this.#drawn?.placeOf(run);
    this.#ring.setAttribute("visibility", place ? "visible" : "hidden");
    if (place) ["cx", "cy"].forEach((name, at) => this.#ring.setAttribute(name, place[at]));
  }
}
