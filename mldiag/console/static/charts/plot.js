// One uPlot canvas. It draws a picture: {lines, marks, range, ends, cut, highlighted, axis, log, unit}.
import uPlot from "../vendor/uplot/uPlot.esm.js";
import { formatElapsed, formatTick } from "./format.js";
import { formatTime, multipleFor, timeZone } from "../format.js";
import { COLOURS, DASHES, dashOf, faintOf } from "./lines.js";
import { colours, FONT, linePath, paintCut, paintHighlight, paintMarks, paintOffScale } from "./paint.js";
import { verticalScale } from "./scale.js";

const MOST_DOTTED = 8; // lines. With more, the dots of a sparse one would hide the others.
const STEPS = Array.from({ length: 19 }, (_, power) => [1, 2, 5].map((factor) => factor * 10 ** power)).flat();
const SECONDS = [
  ...[0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30],
  ...[1, 2, 5, 10, 15, 30].map((minutes) => minutes * 60),
  ...[1, 2, 3, 6, 12, 24, 48, 120, 240, 480, 1200, 2400, 12000].map((hours) => hours * 3600),
];

// A date whose hours and minutes are those of the page's time zone, so that ticks fall on its round times.
const zoned = (seconds) => (timeZone() ? uPlot.tzDate(new Date(seconds * 1000), timeZone()) : new Date(seconds * 1000));

function clockTicks(_, ticks, __, ___, step) {
  const day = { month: "short", day: "numeric" };
  const time = { hour: "2-digit", minute: "2-digit" };
  if (step < 60) time.second = "2-digit";
  if (step < 1) time.fractionalSecondDigits = 2;
  return ticks.map((tick) => {
    const clock = zoned(tick);
    const midnight = step >= 60 && !clock.getHours() && !clock.getMinutes();
    return formatTime(Math.round(tick * 1000) / 1000, step >= 86400 || midnight ? day : time);
  });
}

function stepTicks(_, ticks, __, ___, step) {
  const multiple = multipleFor(ticks.at(-1));
  return ticks.map((tick) => formatTick(tick, step * 100 >= multiple[0] ? multiple : [1, ""]));
}

const X_AXES = {
  step: { incrs: STEPS, values: stepTicks },
  elapsed: { incrs: SECONDS, values: (_, ticks, __, ___, step) => ticks.map((tick) => formatElapsed(tick, step)) },
  clock: { values: clockTicks },
};

export class Plot {
  #box;
  #listeners;
  #layout;
  #picture;
  #scale;
  #strokes;
  #ticks = [];
  #plot;

  // The listeners are point(x or null, top), select(from, to) and reset().
  constructor(box, listeners) {
    this.#box = box;
    this.#listeners = listeners;
  }

  get over() {
    return this.#plot?.over;
  }

  // In CSS pixels within the plotting area.
  left = (x) => this.#plot.valToPos(x, "x");
  top = (value) => this.#plot.valToPos(Math.min(Math.max(this.#scale.place(value), 0), 1), "y");

  draw(picture) {
    const { lines, ends, axis, log, unit } = (this.#picture = picture);
    const size = { width: this.#box.clientWidth, height: this.#box.clientHeight };
    if (!size.width) return;
    const scale = (this.#scale = ends ? verticalScale(...ends, log, unit) : { place: () => NaN, ticks: () => [] });
    const drawable = (value) => Number.isFinite(value) && !(log && value <= 0);
    const heights = (values) => values.map((value) => (ends && drawable(value) ? Math.min(Math.max(scale.place(value), -1e3), 1e3) : null));
    const strokes = [
      ...lines.filter((line) => line.faint.length).map((line) => ({ line, ...faintOf(line), faint: true, replaced: true })),
      ...lines.filter((line) => line.smooth).map((line) => ({ line, values: line.values, faint: true })),
      ...lines.map((line) => ({ line, values: line.smooth ?? line.values })),
    ];
    this.#strokes = strokes;
    const data = [null, ...strokes.map(({ line, xs, values }) => [xs ?? line.xs, heights(values)])];
    const layout = JSON.stringify([axis, timeZone(), strokes.map(({ line, faint, replaced }) => [line.colour, faint, replaced, !line.means])]);
    if (layout !== this.#layout) {
      this.destroy();
      this.#layout = layout;
      this.#plot = new uPlot({ ...this.#options(strokes, axis), ...size }, data, this.#box);
      this.#listen(this.#plot.over);
    }
    const plot = this.#plot;
    plot.batch(() => {
      plot.setSize(size);
      plot.setData(data);
    });
  }

  destroy() {
    this.#plot?.destroy();
    this.#plot = this.#layout = undefined;
  }

  // A little wider than the range, so that a dot at its end is whole.
  #ends() {
    const [from, to] = this.#picture.range;
    const margin = ((to - from) * 5) / Math.max(this.#box.clientWidth - 60, 100);
    return [from - margin, to + margin];
  }

  #options(strokes, axis) {
    const shared = { font: FONT, stroke: () => colours().quiet, ticks: { show: false }, gap: 5 };
    const series = strokes.map(({ line, faint, replaced }) => {
      const colour = () => colours().series[line.colour % COLOURS];
      return {
        facets: [{ scale: "x", auto: true }, { scale: "y", auto: true }],
        stroke: colour,
        fill: colour,
        alpha: replaced ? 0.3 : faint ? 0.2 : strokes.length > 1 && line.means && !line.smooth ? 0.8 : 1,
        width: replaced ? 1.4 : faint ? 1 : line.means && !line.smooth ? 1.25 : 1.6,
        dash: faint ? [] : DASHES[dashOf(line.colour)].map((length) => length * uPlot.pxRatio),
        paths: linePath(!faint && strokes.length <= MOST_DOTTED),
      };
    });
    return {
      mode: 2, // each line has its own x
      pxAlign: 0,
      tzDate: zoned,
      padding: [16, 18, 0, 0],
      legend: { show: false },
      cursor: { show: false },
      series: [{}, ...series],
      scales: {
        x: { time: axis === "clock", range: () => this.#ends() },
        y: { range: () => [0, 1] },
      },
      axes: [
        { ...shared, ...X_AXES[axis], size: 24, space: axis === "step" ? 60 : 68, grid: { show: false }, border: { show: true, width: 1, stroke: () => colours().line } },
        {
          ...shared,
          grid: { width: 1, stroke: () => colours().line },
          splits: (plot) => (this.#ticks = this.#scale.ticks(Math.max(Math.round(plot.height / 48), 3))).map(({ at }) => at),
          values: () => this.#ticks.map(({ label }) => label),
          size: () => Math.max(44, 14 + 6.6 * Math.max(0, ...this.#ticks.map(({ label }) => label.length))),
        },
      ],
      hooks: {
        drawAxes: [(plot) => paintMarks(plot, this.#picture.marks)],
        draw: [(plot) => this.#paintAbove(plot)],
      },
    };
  }

  #paintAbove(plot) {
    const { lines, log, cut, highlighted } = this.#picture;
    const isOwn = (line) => !highlighted || line.run === highlighted;
    if (highlighted) paintHighlight(plot, this.#strokes.flatMap(({ line, faint }, at) => (isOwn(line) && !faint ? [[line, at + 1]] : [])));
    paintOffScale(plot, lines.filter(isOwn), log, lines.length > 1);
    paintCut(plot, cut.map(({ line }) => line).filter(isOwn), this.#scale.place);
  }

  // Pointer events, where uPlot's own cursor knows only the mouse.
  #listen(over) {
    const plot = this.#plot;
    const leftOf = (event) => Math.min(Math.max(event.clientX - over.getBoundingClientRect().left, 0), over.clientWidth);
    const topOf = (event) => event.clientY - over.getBoundingClientRect().top;
    const show = (left, width) => plot.setSelect({ left, width, top: 0, height: over.clientHeight }, false);
    let start = null;
    const end = () => {
      start = null;
      show(0, 0);
    };
    over.addEventListener("pointerdown", (event) => {
      if (event.button) return;
      start = leftOf(event);
      over.setPointerCapture(event.pointerId);
      this.#listeners.point(plot.posToVal(start, "x"), topOf(event));
    });
    over.addEventListener("pointermove", (event) => {
      const left = leftOf(event);
      if (start !== null) show(Math.min(start, left), Math.abs(left - start));
      this.#listeners.point(plot.posToVal(left, "x"), topOf(event));
    });
    over.addEventListener("pointerup", (event) => {
      const ends = [start ?? leftOf(event), leftOf(event)].sort((a, b) => a - b);
      end();
      if (ends[1] - ends[0] > 5) this.#listeners.select(...ends.map((left) => plot.posToVal(left, "x")));
    });
    over.addEventListener("pointercancel", end);
    over.addEventListener("pointerleave", (event) => event.pointerType !== "touch" && this.#listeners.point(null));
    over.addEventListener("dblclick", () => this.#listeners.reset());
  }
}
