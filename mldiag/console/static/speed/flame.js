// A flame graph with the outermost call at the top. A box is as wide as the time spent in its call.
import { el } from "../dom.js";
import { matches, placeOf } from "./flame_tree.js";
import { formatSeconds, formatShare } from "../format.js";

const ROW = 23; // pixels
const NARROWEST = 0.002; // of the graph's width. Zooming in shows the narrower boxes.

export class Flame {
  #box;
  #tip;
  #partNames;
  #tree;
  #search = "";
  #zoomed = ""; // the id of the node that fills the width
  #current = ""; // the id of the node that Tab reaches
  #nodes = new Map(); // those that are drawn, by element, each before its children

  constructor(box, tip, partNames) {
    [this.#box, this.#tip, this.#partNames] = [box, tip, partNames];
    const on = (type, listener) =>
      box.addEventListener(type, (event) => {
        const element = event.target.closest(".frame");
        if (element) listener(this.#nodes.get(element), element, event);
      });
    on("click", (node) => this.#zoom(node.id === this.#zoomed ? (node.parent ?? node) : node, node));
    on("keydown", (node, _, event) => this.#press(node, event));
    on("pointermove", (node, element, event) => this.#describe(node, element, event.clientX));
    on("focusin", (node, element) => {
      this.#current = node.id;
      for (const each of this.#nodes.keys()) each.tabIndex = each === element ? 0 : -1;
      this.#describe(node, element, element.getBoundingClientRect().left);
    });
    for (const type of ["pointerout", "focusout"]) box.addEventListener(type, () => (tip.hidden = true));
  }

  // The zoom and the focus stay where the new tree has the same calls.
  show(tree, search) {
    if (search !== this.#search) this.#zoomed = "";
    [this.#tree, this.#search] = [tree, search];
    this.#draw(this.#box.contains(document.activeElement));
  }

  #zoom(node, focused) {
    [this.#zoomed, this.#current] = [node.id, focused.id];
    this.#draw(true);
  }

  #draw(hasFocus) {
    const zoomed = this.#tree.nodes.get(this.#zoomed) ?? this.#tree.root;
    this.#zoomed = zoomed.id;
    this.#nodes = new Map();
    const above = [];
    for (let node = zoomed.parent; node; node = node.parent) above.unshift(node);
    for (const node of above) this.#add(node, 0, 1).classList.add("above");
    const place = (node, left) => {
      const width = node.seconds / zoomed.seconds;
      if (!(width >= NARROWEST)) return;
      this.#add(node, left, width);
      for (const child of node.children) {
        place(child, left);
        left += child.seconds / zoomed.seconds;
      }
    };
    place(zoomed, 0);
    const elements = [...this.#nodes.keys()];
    const current = elements.find((each) => this.#nodes.get(each).id === this.#current) ?? this.#elementOf(zoomed);
    this.#box.replaceChildren(...elements);
    this.#box.style.height = `${ROW * (1 + Math.max(-1, ...[...this.#nodes.values()].map((node) => node.depth)))}px`;
    this.#tip.hidden = true;
    if (current) current.tabIndex = 0;
    if (hasFocus) current?.focus({ preventScroll: true });
  }

  #add(node, left, width) {
    const { frame, part } = node;
    const kind = frame ? (frame.is_library ? "library" : "own") : Object.hasOwn(this.#partNames, part) ? `part part-${part}` : "";
    const note = frame ? placeOf(frame) : formatShare(node.seconds / this.#tree.root.seconds);
    const attributes = { class: `frame ${kind}`, role: "treeitem", tabindex: -1, "aria-level": node.depth + 1, "aria-label": this.#facts(node).join(", ") };
    const element = el("div", attributes, el("span", {}, this.#nameOf(node), node.parent && el("small", {}, note)));
    element.classList.toggle("match", Boolean(frame && this.#search && matches(frame, this.#search)));
    Object.assign(element.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${ROW * node.depth}px` });
    element.style.setProperty("--hidden", `${(100 * node.hidden) / node.seconds}%`);
    this.#nodes.set(element, node);
    return element;
  }

  #nameOf = ({ frame, part, parent }) => frame?.function ?? (!parent ? "all samples" : Object.hasOwn(this.#partNames, part) ? this.#partNames[part] : part);

  #elementOf = (node) => [...this.#nodes].find(([, each]) => each === node)?.[0];

  #facts(node) {
    const { frame, seconds, hidden } = node;
    return [
      this.#nameOf(node),
      frame && `${frame.file}:${frame.line}${frame.is_library ? " (library)" : ""}`,
      `${formatShare(seconds / this.#tree.root.seconds)} of the time (${formatSeconds(seconds)})`,
      hidden > 0 && `${formatShare(hidden / seconds)} of that is while the device computes, and costs nothing`,
    ].filter(Boolean);
  }

  #describe(node, element, x) {
    const tip = this.#tip;
    const [name, ...facts] = this.#facts(node);
    tip.replaceChildren(el("b", {}, name), ...facts.map((fact, at) => el("div", { class: node.frame && !at && "quiet" }, fact)));
    tip.hidden = false;
    const [card, frame] = [tip.offsetParent, element].map((each) => each.getBoundingClientRect());
    const fitsBelow = frame.bottom + tip.offsetHeight + 8 < innerHeight;
    tip.style.left = `${Math.max(8, Math.min(x - card.left, card.width - tip.offsetWidth - 8))}px`;
    tip.style.top = `${(fitsBelow ? frame.bottom + 4 : frame.top - tip.offsetHeight - 6) - card.top}px`;
  }

  #press(node, event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const drawn = [...this.#nodes.values()];
    const row = drawn.filter((each) => each.depth === node.depth);
    const focus = (target) => this.#elementOf(target)?.focus();
    const action = {
      ArrowUp: () => focus(node.parent),
      ArrowDown: () => focus(drawn.find((each) => each.parent === node)),
      ArrowLeft: () => focus(row[row.indexOf(node) - 1]),
      ArrowRight: () => focus(row[row.indexOf(node) + 1]),
      Enter: () => this.#zoom(node, node),
      " ": () => this.#zoom(node, node),
      Escape: () => this.#zoom(this.#tree.root, node),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}
