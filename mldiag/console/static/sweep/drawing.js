// What a sweep's plots share: SVG elements, the symbols for runs, and reading a plot by pointer or keyboard.
import { runLink } from "../links.js";

export const SHADES = 7; // from the best runs to the worst
export const ROW = 20; // pixels, for the runs that have no finite value
export const CHARACTER = 6.3; // pixels, about

export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

export const pageOf = (run) => runLink(run.id);
export const hasStopped = (run) => !["succeeded", "running"].includes(run.state);
export const classOf = (run) => (run.isDimmed ? "dimmed" : run.shade === null ? (run.value === null ? "lacking" : "broken") : `shade-${run.shade}`);

// One path for each class, since thousands of elements would be slow. The best runs come last, on top.
export function pathsOf(items, kind, className, outline) {
  const order = (name) => (name.startsWith("dimmed") ? 100 : Number(/shade-(\d)/.exec(name)?.[1] ?? 50));
  const groups = new Map();
  for (const item of items) groups.set(className(item), (groups.get(className(item)) ?? "") + outline(item));
  return [...groups].sort(([a], [b]) => order(b) - order(a)).map(([name, d]) => svg("path", { class: `${kind} ${name}`, d }));
}

// A cross for a run that has stopped early, a triangle for one off the scale, and otherwise a dot.
export function symbolAt(run, side, x, y, r) {
  const [left, top] = [x.toFixed(1), y.toFixed(1)];
  if (hasStopped(run)) return `M${left},${top}m${-r},${-r}l${2 * r},${2 * r}m0,${-2 * r}l${-2 * r},${2 * r}`;
  if (side) return `M${left},${top}m0,${-1.3 * r * side}l${1.3 * r},${2.3 * r * side}h${-2.6 * r}z`;
  return `M${left},${top}m${-r},0a${r},${r} 0 1 0 ${2 * r},0a${r},${r} 0 1 0 ${-2 * r},0`;
}

// Returns a run's height in a plot whose scale lies between `top` and `bottom`, with the extra rows above it.
export const heightsOn = (metric, top, bottom) => (run) =>
  metric.rowOf(run) ? rowHeight(metric.rows.indexOf(metric.rowOf(run)), top) : bottom - metric.place(run) * (bottom - top);
export const rowHeight = (row, top) => top - (row + 1) * ROW;

// Leaves out the ticks whose labels would overlap.
export function spaced(ticks, length, sizeOf) {
  let end = -Infinity;
  return ticks.filter((tick) => {
    const [middle, half] = [tick.at * length, sizeOf(tick) / 2];
    if (middle - half < end) return false;
    end = middle + half;
    return true;
  });
}

// A plot has `runs` in the order of its arrow keys, `nearest(x, y)` and `placeOf(run)`. `point(run, x, y)` shows one.
export function listen(box, plot, point) {
  let current = null;
  const show = (run) => {
    current = run ?? null;
    const { left, top } = box.getBoundingClientRect();
    box.classList.toggle("pointing", Boolean(run));
    if (!run) return point(null);
    const [x, y] = plot().placeOf(run);
    point(run, left + x, top + y);
  };
  const under = (event) => {
    const { left, top } = box.getBoundingClientRect();
    return plot()?.nearest(event.clientX - left, event.clientY - top);
  };
  let wasShown = true;
  box.addEventListener("pointermove", (event) => event.pointerType !== "touch" && show(event.buttons ? null : under(event)));
  box.addEventListener("pointerleave", (event) => event.pointerType !== "touch" && show(null));
  // A finger cannot hover, so its first tap reads a run and its second opens it.
  box.addEventListener("pointerdown", (event) => (wasShown = event.pointerType !== "touch" || under(event)?.id === current?.id));
  box.addEventListener("click", (event) => {
    const run = !event.defaultPrevented && under(event);
    if (run && wasShown) location.assign(pageOf(run));
    else show(run || null);
  });
  box.addEventListener("blur", () => show(null));
  box.addEventListener("keydown", (event) => {
    const runs = plot()?.runs ?? [];
    const at = runs.findIndex((run) => run.id === current?.id);
    const to = { ArrowRight: at + 1, ArrowDown: at + 1, ArrowLeft: at - 1, ArrowUp: at - 1, Home: 0, End: Infinity }[event.key];
    if (event.key === "Enter" && current) location.assign(pageOf(current));
    if (event.key === "Escape") show(null);
    if (to === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    show(runs[Math.min(Math.max(to, 0), runs.length - 1)]);
  });
}

export function nearestOf(runs, distance, within) {
  let [best, least] = [null, within];
  for (const run of runs) {
    const away = run.isDimmed ? Infinity : distance(run);
    if (away < least) [best, least] = [run, away];
  }
  return best;
}
