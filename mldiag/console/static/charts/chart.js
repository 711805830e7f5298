// One metric's card: its plot, legend, cursor and keys.
import { el } from "../dom.js";
import { extentOf } from "./extent.js";
import { COLOURS, nearestRow, rowFrom, smoothed } from "./lines.js";
import { aroundRange, placedOn, wholeRange } from "./marks.js";
import { Plot } from "./plot.js";
import { legend, notes, readings, tooltip } from "./readout.js";

const MOST_IN_A_LEGEND = 6; // runs, under a small chart. The overlay's own list shows them all.

export class Chart {
  loaded = new Map(); // for each run: {request, revision, axis, lines}
  problem = null;
  nearest = null; // the line next to the pointer
  #board;
  #parts;
  #plot;
  #picture;
  #cursor = null;
  #top = null;

  // `action` is the element in its corner, and `onEnter` what the Enter key does.
  constructor(board, metric, { action, onEnter, buckets = 300 } = {}) {
    Object.assign(this, { metric, buckets, onEnter });
    this.#board = board;
    const cut = metric.name.lastIndexOf("/") + 1;
    const parts = (this.#parts = {
      place: el("span", { class: "place quiet" }),
      notes: el("div", { class: "notes quiet" }),
      legend: el("ul", { class: "chart-legend" }),
      message: el("p", { class: "message quiet" }, "Loading…"),
      tip: el("div", { class: "tip", role: "status", hidden: true }),
      cursor: el("div", { class: "cursor" }),
    });
    parts.box = el("div", {
      class: "plot",
      tabindex: 0,
      role: "application",
      "aria-roledescription": "chart",
      "aria-label": metric.name,
      "aria-describedby": document.getElementById("chart-keys")?.id,
      onkeydown: (event) => this.#press(event),
      onblur: () => board.pointing === this && board.point(null),
    }, parts.message);
    const title = el("h3", { title: metric.name }, el("span", { class: "quiet" }, metric.name.slice(0, cut)), metric.name.slice(cut));
    const source = metric.section !== "system" && metric.source && el("span", { class: "source quiet", title: `From ${metric.source}` }, metric.source);
    this.element = el("figure", { class: "card chart", "data-metric": metric.name },
      el("header", {}, title, source, action), parts.box, parts.tip,
      el("figcaption", {}, parts.legend, parts.place, parts.notes));
    this.#plot = new Plot(parts.box, {
      point: (x, top) => board.point(x, this, top),
      select: (from, to) => board.view.zoomTo(from, to),
      reset: () => board.view.showWhole(),
    });
  }

  focus() {
    this.#parts.box.focus();
  }

  // Frees the canvas of a chart that is scrolled out of view.
  rest() {
    this.#plot.destroy();
    this.#picture = undefined;
  }

  draw() {
    const { view, runs } = this.#board;
    const lines = this.#board.linesOf(this).map((line) => ({ ...line, smooth: view.smooth ? smoothed(line, view.smooth) : null }));
    const waiting = this.#board.isWaiting(this);
    this.element.dataset.state = this.problem ? "failed" : waiting ? "loading" : "drawn";
    this.#parts.message.hidden = lines.length > 0;
    if (!lines.length) {
      this.rest();
      for (const part of ["legend", "place", "notes"]) this.#parts[part].replaceChildren();
      this.#parts.message.textContent = this.problem ? "It could not be read." : waiting ? "Loading…" : this.#lack();
      return;
    }
    const marks = placedOn(lines, this.#board.marks.filter((mark) => view.marks || mark.kind === "step"), view.x);
    const { around } = this.#board;
    const whole = around ? aroundRange(lines, marks, view.x, around) : wholeRange(lines, marks, view.x);
    this.#picture = { lines, marks, range: view.zoom ?? whole, whole, axis: view.x, log: view.log, unit: this.metric.unit, overlay: runs.length > 1 };
    const highlighted = lines.some((line) => line.run === this.#board.highlighted) ? this.#board.highlighted : null;
    Object.assign(this.#picture, { highlighted }, extentOf({ ...this.#picture, metric: this.metric, full: view.full }));
    this.#plot.draw(this.#picture);
    this.#parts.legend.classList.toggle("long", lines.some((line) => line.label.length > 9));
    this.#parts.legend.classList.toggle("longer", lines.some((line) => line.label.length > 26));
    const said = notes(this.#picture, () => view.set({ full: true }));
    // Replacing them at each frame would swallow a click on their button.
    if (said.map((note) => note.textContent).join("") !== this.#parts.notes.textContent) this.#parts.notes.replaceChildren(...said);
    this.point(this.#cursor, this.#top);
  }

  point(x, top = null) {
    [this.#cursor, this.#top, this.nearest] = [x, top, null];
    const [picture, plot, parts] = [this.#picture, this.#plot, this.#parts];
    if (!picture || !plot.over) return;
    const [from, to] = picture.range;
    if (x !== null) x = plot.left(x) < plot.left(from) - 8 || plot.left(x) > plot.left(to) + 8 ? null : Math.min(Math.max(x, from), to);
    const found = readings(picture, x, plot);
    const { entries, place } = legend(picture, found, x);
    const isListed = new Set(picture.lines.map((line) => line.run)).size <= MOST_IN_A_LEGEND || this.element.closest("dialog");
    parts.legend.replaceChildren(...(isListed ? entries() : []));
    if (x !== null && top !== null && found.length > 1) {
      const away = ({ line, row }) => (row < 0 ? Infinity : Math.abs((plot.top((line.smooth ?? line.values)[row]) || 0) - top));
      this.nearest = found.reduce((a, b) => (away(b) < away(a) ? b : a)).line;
    }
    parts.place.textContent = place;

    const at = (element, left, top) => Object.assign(element.style, { left: `${left}px`, top: `${top}px` }) && element;
    const dots = found
      .filter(({ line, row }) => row >= 0 && line.xs[row] >= from && line.xs[row] <= to)
      .map(({ line, row }) => [line, plot.left(line.xs[row]), plot.top((line.smooth ?? line.values)[row])])
      .filter(([, , top]) => Number.isFinite(top))
      .map(([line, left, top]) => at(el("i", { class: `dot series-${line.colour % COLOURS}` }), left, top));
    parts.cursor.replaceChildren(...(x === null ? [] : [at(el("i", { class: "hair" }), plot.left(x), 0), ...dots]));
    if (parts.cursor.parentNode !== plot.over) plot.over.append(parts.cursor);

    const words = x !== null && this.#board.pointing === this ? tooltip(picture, found, x, plot, this.nearest) : [];
    parts.tip.hidden = !words.length;
    parts.tip.replaceChildren(...words);
    if (words.length) this.#placeTip(plot.over.getBoundingClientRect().left + plot.left(x));
  }

  #placeTip(left) {
    const { tip, box } = this.#parts;
    const [card, width] = [this.element.getBoundingClientRect(), tip.offsetWidth];
    const edge = (this.element.closest("dialog") ?? document.documentElement).getBoundingClientRect();
    const wanted = left + 14 + width < Math.min(card.right, edge.right - 8) ? left + 14 : left - 14 - width;
    // One that would cover most of the plot goes below or above it, if there is room.
    const fits = (top) => card.top + top >= 0 && card.top + top + tip.offsetHeight <= innerHeight;
    const outside = width > card.width / 2 && tip.offsetHeight > box.offsetHeight / 2 && !this.element.closest("dialog");
    const top = outside ? [box.offsetTop + box.offsetHeight, box.offsetTop - tip.offsetHeight].find(fits) : undefined;
    const start = top === undefined ? wanted : Math.min(left - width / 2, edge.right - 8 - width);
    Object.assign(tip.style, { left: `${Math.max(start, edge.left + 8) - card.left}px`, top: `${top ?? box.offsetTop + 20}px` });
  }

  #lack() {
    const { ranks, hosts } = this.#board.view;
    const having = this.#board.runs.filter((run) => run.names?.has(this.metric.name));
    if (having.length && !having.some((run) => this.#board.isShown(run))) return "The runs that have it are hidden.";
    if (this.metric.section === "logs") return "No line of the log matches.";
    const chosen = this.metric.section === "system" ? hosts.length && "hosts" : ranks.length && "ranks";
    return chosen ? `The chosen ${chosen} did not record it.` : "It has no points.";
  }

  #press(event) {
    this.#board.drawPending();
    if (!this.#picture || event.ctrlKey || event.metaKey || event.altKey) return;
    const { view } = this.#board;
    const { lines, marks, range: [from, to] } = this.#picture;
    const inside = (x) => x !== null && x >= from && x <= to;
    const cursor = inside(this.#cursor) ? this.#cursor : null;
    const xs = [...new Set(lines.flatMap((line) => line.xs).filter(inside))].sort((a, b) => a - b);
    const go = (x) => x !== undefined && this.#board.point(x, this);
    const move = (by) => go(xs[cursor === null ? (by > 0 ? 0 : xs.length - 1) : Math.min(Math.max(nearestRow(xs, cursor) + by, 0), xs.length - 1)]);
    // While zoomed, the points go only one beyond the range, if there is more on that side.
    const { whole } = this.#picture;
    const [first, last] = [whole[0] < from ? -Infinity : whole[0], whole[1] > to ? Infinity : whole[1]];
    const pan = (side) => {
      const by = Math.round(Math.min(Math.max((side * (to - from)) / 4, Math.min(first - from, 0)), Math.max(last - to, 0)) * 1000) / 1000;
      const shift = view.x === "step" ? Math.sign(by) * Math.ceil(Math.abs(by)) : by;
      if (view.zoom && shift) view.zoomTo(from + shift, to + shift);
    };
    const zoom = (factor) => {
      const middle = factor < 1 && cursor !== null ? cursor : (from + to) / 2;
      const range = [from, to].map((end) => middle + (end - middle) * factor);
      if (factor < 1) view.zoomTo(...range);
      else if (Number.isFinite(first) && Number.isFinite(last)) view.showWhole();
      else view.zoomTo(Math.max(range[0] - Math.max(range[1] - last, 0), first), Math.min(range[1] + Math.max(first - range[0], 0), last));
    };
    const nextMark = () => {
      const places = marks.map((mark) => mark.from).filter(inside);
      go(places[cursor === null ? 0 : rowFrom(places, cursor + (to - from) * 1e-9)] ?? places[0]);
    };
    const action = {
      ArrowLeft: () => (event.shiftKey ? pan(-1) : move(-1)),
      ArrowRight: () => (event.shiftKey ? pan(1) : move(1)),
      PageUp: () => move(-Math.ceil(xs.length / 10)),
      PageDown: () => move(Math.ceil(xs.length / 10)),
      Home: () => go(xs[0]),
      End: () => go(xs.at(-1)),
      "+": () => zoom(0.5),
      "=": () => zoom(0.5),
      "-": () => (view.zoom ? zoom(2) : view.showWhole()),
      0: () => view.showWhole(),
      m: nextMark,
      M: nextMark,
      Enter: this.onEnter,
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}
