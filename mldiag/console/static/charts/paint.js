// What is drawn on a chart's canvas beside its lines. Sizes are in canvas pixels.
import uPlot from "../vendor/uplot/uPlot.esm.js";
import { COLOURS } from "./lines.js";

let palette;
document.addEventListener("themechange", () => (palette = undefined));

export function colours() {
  if (palette) return palette;
  const style = getComputedStyle(document.documentElement);
  const read = (name) => style.getPropertyValue(`--${name}`).trim();
  const named = ["quiet", "line", "bad", "card", "mark-capture", "mark-retry", "mark-event", "mark-step"].map((name) => [name, read(name)]);
  palette = { ...Object.fromEntries(named), series: Array.from({ length: COLOURS }, (_, at) => read(`series-${at}`)) };
  return palette;
}

// A path builder for uPlot. A null breaks the line, and a point without neighbours becomes a dot.
export function linePath(dots) {
  return (plot, index) => {
    const [xs, ys] = plot.data[index];
    const [stroke, fill] = [new Path2D(), new Path2D()];
    const sparse = dots && xs.length < plot.bbox.width / uPlot.pxRatio / 12;
    ys.forEach((y, row) => {
      if (y === null) return;
      const at = [plot.valToPos(xs[row], "x", true), plot.valToPos(y, "y", true)];
      const begins = (ys[row - 1] ?? null) === null;
      const alone = begins && (ys[row + 1] ?? null) === null;
      if (begins) stroke.moveTo(...at);
      else stroke.lineTo(...at);
      if (sparse || alone) {
        fill.moveTo(...at);
        fill.arc(...at, (xs.length === 1 ? 4 : 2.5) * uPlot.pxRatio, 0, 2 * Math.PI);
      }
    });
    return { stroke, fill, flags: 0 };
  };
}

const SHAPES = {
  up: [[-4, 3], [4, 3], [0, -4]],
  down: [[-4, -3], [4, -3], [0, 4]],
  capture: [[-3.5, -3.5], [3.5, -3.5], [3.5, 3.5], [-3.5, 3.5]],
  retry: [[-3, -4.5], [5, 0], [-3, 4.5]],
  event: [[0, -4.5], [4.5, 0], [0, 4.5], [-4.5, 0]],
};

function symbol(context, shape, x, y) {
  const point = ([across, down]) => [x + across * uPlot.pxRatio, y + down * uPlot.pxRatio];
  context.beginPath();
  if (shape === "cross") {
    for (const side of [-3.5, 3.5]) {
      context.moveTo(...point([side, -3.5]));
      context.lineTo(...point([-side, 3.5]));
    }
    return context.stroke();
  }
  for (const corner of SHAPES[shape]) context.lineTo(...point(corner));
  context.fill();
}

export const FONT = '11px system-ui, -apple-system, "Segoe UI", Roboto, "Liberation Sans", sans-serif';

// The step that the address names: a solid line, with its number above it.
function paintStep(context, box, x, title) {
  const ratio = uPlot.pxRatio;
  context.fillRect(x - 0.75 * ratio, box.top, 1.5 * ratio, box.height);
  context.font = `600 ${FONT.replace("11px", `${11 * ratio}px`)}`;
  const width = context.measureText(title).width + 12 * ratio;
  const left = Math.min(Math.max(x - width / 2, box.left - 8 * ratio), box.left + box.width + 14 * ratio - width);
  context.beginPath();
  context.roundRect(left, box.top - 15.5 * ratio, width, 16 * ratio, 5 * ratio);
  context.fill();
  Object.assign(context, { fillStyle: colours().card, textAlign: "center", textBaseline: "middle" });
  context.fillText(title, left + width / 2, box.top - 7 * ratio);
}

// Behind the lines: a band for a capture, a dashed line for the rest, and a symbol above each.
export function paintMarks(plot, marks) {
  const { ctx: context, bbox: box } = plot;
  const ratio = uPlot.pxRatio;
  context.save();
  context.lineWidth = ratio;
  for (const mark of marks.toSorted((a, b) => (a.kind === "step") - (b.kind === "step"))) {
    const [from, to] = [mark.from, mark.to].map((x) => plot.valToPos(x, "x", true));
    if (to < box.left - 1 || from > box.left + box.width + 1) continue;
    const [left, right] = [Math.max(from, box.left), Math.min(to, box.left + box.width)];
    context.fillStyle = context.strokeStyle = colours()[`mark-${mark.kind}`];
    if (mark.kind === "step") {
      paintStep(context, box, left, mark.title);
      continue;
    }
    context.globalAlpha = mark.kind === "capture" ? 0.16 : 0.7;
    if (mark.kind === "capture") context.fillRect(left, box.top, Math.max(right - left, 2 * ratio), box.height);
    else {
      context.setLineDash([3 * ratio, 3 * ratio]);
      context.beginPath();
      context.moveTo(left, box.top);
      context.lineTo(left, box.top + box.height);
      context.stroke();
    }
    context.globalAlpha = 1;
    symbol(context, mark.kind, (left + right) / 2, box.top - 7 * ratio);
  }
  context.restore();
}

// Fades what has been drawn, and draws these series again. Each is [line, its index in the plot].
export function paintHighlight(plot, series) {
  const { ctx: context, bbox: box } = plot;
  context.save();
  context.beginPath();
  context.rect(box.left, box.top - 1, box.width, box.height + 1);
  context.clip();
  Object.assign(context, { fillStyle: colours().card, globalAlpha: 0.78 });
  context.fill();
  Object.assign(context, { globalAlpha: 1, lineWidth: 2.4 * uPlot.pxRatio });
  context.setLineDash([]);
  for (const [line, index] of series) {
    const { stroke, fill } = linePath(true)(plot, index);
    context.fillStyle = context.strokeStyle = colours().series[line.colour % COLOURS];
    context.stroke(stroke);
    context.fill(fill);
  }
  context.restore();
}

// A triangle outside the edge, wherever a line leaves the scale. `place` maps values to 0…1.
export function paintCut(plot, lines, place) {
  const { ctx: context, bbox: box } = plot;
  const ratio = uPlot.pxRatio;
  context.save();
  for (const line of lines) {
    context.fillStyle = colours().series[line.colour % COLOURS];
    let [before, last] = [0, -Infinity];
    line.values.forEach((value, row) => {
      const x = plot.valToPos(line.xs[row], "x", true);
      if (!Number.isFinite(value) || x < box.left - 1 || x > box.left + box.width + 1) return;
      const side = place(value) > 1 ? 1 : place(value) < 0 ? -1 : 0;
      if (side && side !== before && x - last > 9 * ratio) {
        symbol(context, side > 0 ? "up" : "down", x, side > 0 ? box.top - 4 * ratio : box.top + box.height - 4 * ratio);
        last = x;
      }
      before = side;
    });
  }
  context.restore();
}

// Values that have no height: NaN and +∞ at the top edge; −∞, and what a log scale cannot show, at the bottom.
export function paintOffScale(plot, lines, log, isShared) {
  const { ctx: context, bbox: box } = plot;
  const ratio = uPlot.pxRatio;
  context.save();
  context.setLineDash([]);
  context.lineWidth = 1.6 * ratio;
  for (const line of lines) {
    const last = {};
    line.values.forEach((value, row) => {
      if (Number.isFinite(value) && !(log && value <= 0)) return;
      const x = plot.valToPos(line.xs[row], "x", true);
      const shape = Number.isNaN(value) ? "cross" : value > 0 ? "up" : "down";
      if (x < box.left - 1 || x > box.left + box.width + 1 || x - last[shape] < 7 * ratio) return;
      last[shape] = x;
      const own = isShared || Number.isFinite(value);
      context.fillStyle = context.strokeStyle = own ? colours().series[line.colour % COLOURS] : colours().bad;
      symbol(context, shape, x, shape === "down" ? box.top + box.height - 5 * ratio : box.top + 6 * ratio);
    });
  }
  context.restore();
}
