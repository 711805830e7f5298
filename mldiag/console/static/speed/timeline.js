// Draws the parts of a step over time, stacked, with the figures of the steps under the cursor below.
import { formatTick } from "../charts/format.js";
import { formatCount, formatSeconds, multipleFor } from "../format.js";
import { el } from "../dom.js";
import uPlot from "../vendor/uplot/uPlot.esm.js";

const FONT = '11px system-ui, -apple-system, "Segoe UI", Roboto, "Liberation Sans", sans-serif';
const STEPS = Array.from({ length: 15 }, (_, power) => [1, 2, 5].map((factor) => factor * 10 ** power)).flat();
const TALLEST = 5; // times the median step. One long compilation would otherwise flatten all the rest.
const sum = (values) => values.reduce((total, value) => total + value, 0);

export class Timeline {
  #box;
  #readout;
  #onZoom;
  #plot;
  #parts = []; // {name, title}, the lowest first
  #bins = [];
  #range;
  #top;
  #pointed = null; // the number of a bin

  // `onZoom` gets [from, to], or null for all steps.
  constructor(box, readout, onZoom) {
    [this.#box, this.#readout, this.#onZoom] = [box, readout, onZoom];
    new ResizeObserver(() => box.clientWidth && this.#plot?.setSize(this.#size())).observe(box);
    document.addEventListener("themechange", () => this.#plot?.redraw());
    box.addEventListener("keydown", (event) => this.#press(event));
    box.addEventListener("focus", () => (readout.ariaLive = box.matches(":focus-visible") ? "polite" : null));
    box.addEventListener("blur", () => {
      readout.ariaLive = null;
      this.#plot?.setCursor({ left: -10, top: -10 });
    });
  }

  draw(parts, bins, range) {
    const hasSameParts = JSON.stringify(parts) === JSON.stringify(this.#parts);
    [this.#parts, this.#bins] = [parts, bins];
    if (!hasSameParts || !bins.length) {
      this.#plot?.destroy();
      this.#plot = undefined;
      this.#box.replaceChildren(bins.length ? "" : el("p", { class: "empty" }, "This rank has no points."));
    }
    if (!bins.length) return this.#readout.replaceChildren();
    const totals = bins.map((bin) => sum(bin.seconds)).sort((a, b) => a - b);
    this.#top = 1.05 * Math.min(totals.at(-1), TALLEST * totals[totals.length >> 1] || Infinity) || 1;
    this.#range = range ?? [bins[0].from, bins.at(-1).to];
    this.#pointed = null;
    this.#read();
    // Each area reaches as high as its own part and those below it, and the lowest is drawn last.
    const heights = parts.map((_, at) => [...bins, bins.at(-1)].map((bin) => sum(bin.seconds.slice(0, at + 1))));
    const data = [[...bins.map((bin) => bin.from), bins.at(-1).to], ...heights.reverse()];
    if (this.#plot) this.#plot.setData(data);
    else this.#plot = new uPlot(this.#options(), data, this.#box);
  }

  #size = () => ({ width: this.#box.clientWidth, height: this.#box.clientHeight });

  #options() {
    const style = (name, element = this.#box) => getComputedStyle(element).getPropertyValue(name);
    const axis = { font: FONT, stroke: () => style("--quiet"), ticks: { show: false }, gap: 5 };
    const areas = this.#parts.map(({ name }) => ({
      fill: () => style("--part", this.#readout.querySelector(`.part-${name}`) ?? this.#box),
      width: 0,
      paths: uPlot.paths.stepped({ align: 1 }),
      points: { show: false },
    }));
    const ticks = (values, unit) => values.map((value) => formatTick(value, multipleFor(values.at(-1), unit)));
    return {
      ...this.#size(),
      padding: [8, 14, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: true, dist: 5, setScale: false }, bind: { dblclick: () => () => this.#onZoom(null) } },
      scales: { x: { time: false, range: () => this.#range }, y: { range: () => [0, this.#top] } },
      series: [{}, ...areas.reverse()],
      axes: [
        { ...axis, size: 24, space: 80, incrs: STEPS, grid: { show: false }, values: (_, values) => values.map(formatCount) },
        { ...axis, size: 56, space: 40, grid: { width: 1, stroke: () => style("--line") }, values: (_, values) => ticks(values, "seconds") },
      ],
      hooks: { setCursor: [(plot) => this.#point(plot)], setSelect: [(plot) => this.#select(plot)] },
    };
  }

  #point(plot) {
    const step = plot.posToVal(plot.cursor.left, "x");
    const at = plot.cursor.left < 0 ? -1 : this.#bins.findIndex((bin) => step <= bin.to);
    this.#pointed = at < 0 ? null : at;
    this.#read();
  }

  #select(plot) {
    const { left, width } = plot.select;
    plot.setSelect({ left: 0, width: 0 }, false);
    if (width) this.#onZoom([Math.floor(plot.posToVal(left, "x")), Math.ceil(plot.posToVal(left + width, "x"))]);
  }

  #shownBins = () => this.#bins.filter((bin) => bin.to > this.#range[0] && bin.from < this.#range[1]);

  #press(event) {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const shown = this.#plot && move ? this.#shownBins() : [];
    if (!shown.length) return;
    event.preventDefault();
    const at = shown.indexOf(this.#bins[this.#pointed]);
    const bin = at < 0 ? shown.at(move > 0 ? 0 : -1) : (shown[at + move] ?? shown[at]);
    const middle = (Math.max(bin.from, this.#range[0]) + Math.min(bin.to, this.#range[1])) / 2;
    this.#plot.setCursor({ left: this.#plot.valToPos(middle, "x"), top: 0 });
  }

  // Gives the figures of the bin under the cursor, or else the mean of all that are in view.
  #read() {
    const bins = this.#pointed === null ? this.#shownBins() : [this.#bins[this.#pointed]];
    if (!bins.length) return;
    const [from, to] = [bins[0].from, bins.at(-1).to];
    const seconds = this.#parts.map((_, at) => sum(bins.map((bin) => bin.seconds[at] * (bin.to - bin.from))) / (to - from));
    const steps = to - from > 1 ? `Steps ${formatCount(from + 1)} to ${formatCount(to)}` : `Step ${formatCount(to)}`;
    const isCut = bins.some((bin) => sum(bin.seconds) > this.#top);
    this.#readout.replaceChildren(
      el("div", {}, `${steps}: `, el("b", {}, formatSeconds(sum(seconds))), " a step", isCut && el("span", { class: "quiet" }, " · the tallest are cut off")),
      el("ul", {}, this.#parts.map(({ name, title }, at) => el("li", { class: `key part-${name}` }, `${title} `, el("b", {}, formatSeconds(seconds[at]))))));
  }
}
