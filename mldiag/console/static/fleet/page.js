// What the two pages about pipelines share: keeping them current, and redrawing without losing the user's place.
import { poll } from "../api.js";
import { showProblem } from "../dom.js";
import { formatShare, formatTime } from "../format.js";

const [QUICK, SLOW] = [1.5, 15]; // seconds between requests, while runs are being read and afterwards

export const part = (id) => document.getElementById(id);
export const dayOf = (at) => formatTime(at, { month: "short", day: "numeric" });
export const clockOf = (at) => formatTime(at, { hour: "2-digit", minute: "2-digit" });
export const momentOf = (at) => `${dayOf(at)}, ${clockOf(at)}`;
export const withKey = (key) => document.querySelector(`[data-key="${CSS.escape(key)}"]`);

// Replaces a box's content if that differs. The focus stays on the element with the same data-key.
const drawn = new WeakMap();
export function redraw(box, ...children) {
  const nodes = children.flat(Infinity).filter(Boolean);
  const markup = nodes.map((node) => node.outerHTML ?? node).join("");
  if (drawn.get(box) === markup) return;
  drawn.set(box, markup);
  const key = box.contains(document.activeElement) && document.activeElement.dataset.key;
  box.replaceChildren(...nodes);
  if (key) withKey(key)?.focus({ preventScroll: true });
}

// Says what the figures still lack.
export function showProgress(index, ...sentences) {
  const said = [
    index.progress !== null && `The list of runs is still being built (${formatShare(index.progress)}), the newest first.`,
    index.error && "The store cannot be read at the moment, so this page may be out of date.",
    ...sentences,
  ].filter(Boolean);
  part("progress").hidden = !said.length;
  redraw(part("progress"), said.join(" "));
}

// Draws what `load` gives, now and from time to time. Returns a function that does so at once.
export function keepDrawing(load, draw) {
  let [turn, waiting, due] = [0, 0, 0];
  async function refresh() {
    const own = ++turn;
    waiting += 1;
    try {
      const found = await load();
      if (own !== turn) return;
      due = found.unread || found.index.progress !== null ? 0 : performance.now() + 1000 * SLOW;
      showProblem(part("problem"), null);
      draw(found);
    } catch (error) {
      due = performance.now() + 1000 * SLOW;
      if (own === turn) showProblem(part("problem"), error);
    } finally {
      waiting -= 1;
    }
  }
  refresh();
  poll(QUICK, () => (waiting || performance.now() < due ? undefined : refresh()));
  return refresh;
}
