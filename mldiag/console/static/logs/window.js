// A window on a log of any length. It loads pages as the reader nears an edge, and drops those far away.
import { el } from "../dom.js";

const PAGE = 250;
const PAGE_WHILE_FOLLOWING = 1000;
const MOST_LINES = 1500;
const CHARACTERS_AS_A_LINE = 500;
const MARGIN = 800; // pixels

export class LogWindow {
  #box; #list; #render; #changed;
  #pages = [];
  #ask; #stop; #before; #after; #target;
  #lastTop = 0;
  busy = false;
  following = false;
  atStart = false;
  atEnd = false;
  running = false;
  error = null;
  problems = [];

  constructor(box, list, render, changed) {
    [this.#box, this.#list, this.#render, this.#changed] = [box, list, render, changed];
    box.addEventListener("scroll", () => {
      if (box.scrollTop < this.#lastTop && this.#below() > 30) this.following = false;
      this.#lastTop = box.scrollTop;
      this.#fill();
    });
  }

  get entries() {
    return this.#pages.flatMap((page) => page.entries);
  }

  // `at` is "start", "end" or an entry's id. `ask(query, signal)` gets a page.
  open(ask, at) {
    this.#stop?.abort();
    this.#stop = new AbortController();
    [this.#ask, this.#target, this.#pages, this.#before, this.#after] = [ask, at, [], null, null];
    Object.assign(this, { busy: false, error: null, atStart: at === "start", atEnd: at === "end", following: at === "end" });
    return this.#fill();
  }

  // Looks for what was stored since the end was reached.
  async look() {
    if (this.busy || !this.#after) return;
    this.error = null;
    if (this.running) this.atEnd = false;
    await this.#fill();
  }

  retry() {
    this.error = null;
    return this.#fill();
  }

  #below() {
    return this.#box.scrollHeight - this.#box.scrollTop - this.#box.clientHeight;
  }

  #needed() {
    if (!this.#after) return this.#target === "end" ? "backward" : "forward";
    if (!this.atEnd && (this.following || this.#below() < MARGIN)) return "forward";
    return !this.atStart && this.#box.scrollTop < MARGIN ? "backward" : null;
  }

  async #fill() {
    if (this.busy || this.error || !this.#ask) return;
    const { signal } = this.#stop;
    this.busy = true;
    try {
      for (let direction; (direction = this.#needed()); ) {
        this.#changed();
        const cursor = (direction === "forward" ? this.#after : this.#before) ?? this.#target;
        const limit = this.following && direction === "forward" ? PAGE_WHILE_FOLLOWING : PAGE;
        const page = await this.#ask({ cursor, direction, limit }, signal);
        signal.throwIfAborted();
        this.#add(page, direction === "forward");
      }
    } catch (error) {
      if (signal.aborted) return;
      this.error = error;
    }
    this.busy = false;
    this.#changed();
  }

  #add(page, forward) {
    const [box, first] = [this.#box, !this.#after];
    if (first) this.#list.replaceChildren(); // the old view stays until now, so that typing does not flicker
    if (first || forward) [this.#after, this.running] = [page.after, page.running];
    if (first || !forward) this.#before = page.before;
    this[forward ? "atEnd" : "atStart"] = !page.more;
    this.problems = page.problems;

    const anchor = this.#pages.at(forward ? -1 : 0)?.element;
    const offset = anchor && anchor.offsetTop - box.scrollTop;
    if (page.entries.length) {
      const element = el("div", {}, page.entries.map(this.#render));
      const weight = page.entries.reduce((sum, entry) => sum + 1 + entry.text.length / CHARACTERS_AS_A_LINE, 0);
      this.#pages[forward ? "push" : "unshift"]({ ...page, element, weight });
      this.#list[forward ? "append" : "prepend"](element);
    }
    this.#changed();
    const place = () => {
      if (this.following || (!anchor && !forward)) box.scrollTop = box.scrollHeight;
      else box.scrollTop = anchor ? anchor.offsetTop - offset : 0;
    };
    place();
    this.#trim(forward);
    place();
    if (!forward && this.#target) this.#centre();
    this.#lastTop = box.scrollTop;
  }

  // Once there is something above the entry that was asked for.
  #centre() {
    const row = [...this.#list.querySelectorAll("[data-id]")].find((each) => each.dataset.id === this.#target);
    if (row) this.#box.scrollTop = row.offsetTop - this.#box.clientHeight / 2;
    this.#target = null;
  }

  #trim(fromTop) {
    const { scrollTop, clientHeight } = this.#box;
    const far = ({ element }) =>
      fromTop ? element.offsetTop + element.offsetHeight < scrollTop - 2 * MARGIN : element.offsetTop > scrollTop + clientHeight + 2 * MARGIN;
    let weight = this.#pages.reduce((sum, page) => sum + page.weight, 0);
    const dropped = [];
    while (weight > MOST_LINES && far(this.#pages.at(fromTop ? 0 : -1))) {
      const page = this.#pages[fromTop ? "shift" : "pop"]();
      weight -= page.weight;
      dropped.push(page.element);
      if (fromTop) [this.#before, this.atStart] = [page.after, false];
      else [this.#after, this.atEnd] = [page.before, false];
    }
    for (const element of dropped) {
      if (element.contains(document.activeElement)) this.#box.focus({ preventScroll: true });
      element.remove();
    }
  }
}
