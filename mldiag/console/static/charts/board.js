// Keeps the visible charts supplied with points, for one run or several.
import { get, pause, segment } from "../api.js";
import { lineOf } from "./lines.js";
import { marksOf } from "./marks.js";

const MOST_NAMES = 100;
const MOST_BUCKETS = 100_000;
const MOST_CHARACTERS = 3000; // of names in one URL
const RETRY_SECONDS = 5;
const RUNS_AT_FULL_RATE = 10; // more live runs than these are asked about less often
export const MOST_LINES = 32; // ranks or hosts of one run

// A run on the board. `about` is the API's answer on its metrics.
export const runOf = (id, attempt) => ({ id, attempt, label: id, colour: 0, about: null, problem: null, revision: 0 });

// It sends "about" when what is known of the runs may have changed, "loaded" after a request for points, and
// "pointed" when the cursor comes nearest to another run.
export class Board extends EventTarget {
  runs = [];
  marks = [];
  moment = null; // the API's answer on the step that the address names
  pointing = null; // the chart under the cursor
  pointed = null; // the run whose line is nearest to it
  highlighted = null; // the run that is drawn above the others
  #charts = new Map(); // by element
  #visible = new Set();
  #loading = new Set(); // the runs with a request under way
  #frame;
  #drawnAt = 0;
  #sight = new IntersectionObserver((entries) => this.#see(entries), { rootMargin: "300px" });
  #sizes = new ResizeObserver(() => this.#redraw());

  constructor(view) {
    super();
    this.view = view;
    view.addEventListener("change", () => this.#update());
    document.addEventListener("themechange", () => this.#redraw());
  }

  get metrics() {
    const all = this.runs.flatMap((run) => run.about?.metrics ?? []);
    return [...new Map(all.map((metric) => [metric.name, metric])).values()];
  }

  // The range of time that the charts show around a step. Their own axes may count different things.
  get around() {
    const { moment, view } = this;
    return moment && !view.zoom && !view.whole ? [moment.from_time, moment.to_time] : null;
  }

  setMoment(moment) {
    this.moment = moment;
    this.#announce();
  }

  get problems() {
    const failed = [...this.#visible].map((chart) => chart.problem?.message);
    return [...new Set([...this.runs.flatMap((run) => [run.problem?.message, ...(run.about?.problems ?? [])]), ...failed])].filter(Boolean);
  }

  setRuns(runs) {
    const added = runs.filter((run) => !this.runs.includes(run));
    this.runs = runs;
    for (const run of added) this.#follow(run);
    this.#announce();
  }

  add(chart) {
    this.#charts.set(chart.element, chart);
    this.#sight.observe(chart.element);
    return chart;
  }

  remove(chart) {
    this.#sight.unobserve(chart.element);
    this.#see([{ target: chart.element, isIntersecting: false }]);
    this.#charts.delete(chart.element);
    chart.element.remove();
  }

  // `top` is the pointer's height in that chart, if a pointer is used.
  point(x, chart = null, top = null) {
    this.pointing = x === null ? null : chart;
    for (const each of this.#visible) each.point(x, each === chart ? top : null);
    const before = this.pointed;
    this.pointed = this.pointing?.nearest?.run ?? null;
    if (this.pointed !== before) this.dispatchEvent(new Event("pointed"));
  }

  isShown(run) {
    return !this.view.hidden.includes(segment(run.id));
  }

  highlight(run) {
    this.highlighted = run;
    this.#redraw();
  }

  isWaiting(chart) {
    const holds = (run) => chart.loaded.get(run)?.request === JSON.stringify(this.#query(run, chart.buckets));
    return this.runs.some((run) => this.isShown(run) && run.names?.has(chart.metric.name) && !holds(run));
  }

  linesOf(chart) {
    const { ranks, hosts, x } = this.view;
    const system = chart.metric.section === "system";
    const chosen = system ? hosts : ranks;
    return this.runs.flatMap((run, index) => {
      const loaded = chart.loaded.get(run);
      if (loaded?.axis !== x || !this.isShown(run)) return [];
      const several = chosen.length > 1 || run.about[system ? "hosts" : "ranks"].length > 1;
      return loaded.lines.map((line) => {
        const own = system ? line.host : line.rank;
        const who = several && own !== null && (system ? own : `rank ${own}`);
        const label = [this.runs.length > 1 && run.label, who].filter(Boolean).join(" · ");
        const colour = chosen.length > 1 ? index * chosen.length + Math.max(chosen.indexOf(own), 0) : run.colour;
        return { ...line, label, colour };
      });
    });
  }

  async #follow(run) {
    while (this.runs.includes(run)) {
      let seconds = 1;
      if (!document.hidden || !run.about) {
        try {
          run.about = await get(`runs/${segment(run.id)}/metrics`, { attempt: run.attempt });
          run.names = new Set(run.about.metrics.map((metric) => metric.name));
          run.problem = null;
          run.revision += 1;
          seconds = run.about.poll_seconds * Math.ceil(this.runs.filter((each) => each.about?.poll_seconds).length / RUNS_AT_FULL_RATE);
        } catch (error) {
          run.problem = error;
          seconds = isPassing(error) ? Math.max(RETRY_SECONDS, run.about?.poll_seconds ?? 0) : null;
        }
        this.#announce();
      }
      if (!seconds) return;
      await pause(seconds);
    }
  }

  #announce() {
    const known = this.runs.filter((run) => run.about);
    this.view.usualX = !known.length || this.view.zoom || known.some((run) => run.about.has_steps) ? "step" : "elapsed";
    this.#update();
    this.dispatchEvent(new Event("about"));
  }

  #see(entries) {
    for (const { target, isIntersecting } of entries) {
      const chart = this.#charts.get(target);
      if (!chart) continue;
      if (isIntersecting) {
        this.#visible.add(chart);
        this.#sizes.observe(target);
      } else if (this.#visible.delete(chart)) {
        this.#sizes.unobserve(target);
        chart.rest();
      }
    }
    this.#update();
  }

  #update() {
    this.marks = marksOf(this.runs, this.view.x, this.moment);
    for (const run of this.runs) this.#load(run);
    this.#redraw();
  }

  #redraw() {
    this.#frame ??= requestAnimationFrame(() => {
      // While the points of many runs arrive, drawing at each frame would slow their loading.
      if (this.#loading.size < RUNS_AT_FULL_RATE || performance.now() > this.#drawnAt + 600) return this.drawPending();
      this.#frame = undefined;
      this.#redraw();
    });
  }

  // Draws now what is due in the next frame, so that a key acts on the view that the last click chose.
  drawPending() {
    if (this.#frame === undefined) return;
    cancelAnimationFrame(this.#frame);
    this.#frame = undefined;
    for (const chart of this.#visible) chart.draw();
    this.#drawnAt = performance.now();
  }

  #query(run, buckets) {
    const { x, zoom, ranks, hosts } = this.view;
    const [from, to] = this.around ?? (zoom ?? []).map((end) => end + (x === "elapsed" ? run.about.started_at : 0));
    const [rank, host] = [ranks, hosts].map((chosen) => chosen.slice(0, MOST_LINES));
    return { attempt: run.attempt, x: x === "step" && !this.around ? x : "time", from, to, rank, host, buckets, axis: x };
  }

  // One request at a time for a run. When it ends, the next takes whatever is lacking by then.
  async #load(run) {
    if (!run.about || this.#loading.has(run) || !this.runs.includes(run) || !this.isShown(run)) return;
    const { revision } = run;
    const stale = [...this.#visible].filter((chart) => {
      const loaded = chart.loaded.get(run);
      const current = loaded?.revision === revision && loaded.request === JSON.stringify(this.#query(run, chart.buckets));
      return run.names.has(chart.metric.name) && !current;
    });
    if (!stale.length) return;
    // Those with nothing to show go first, so that a slow live run cannot starve them.
    stale.sort((a, b) => (a.loaded.get(run)?.revision ?? 0) - (b.loaded.get(run)?.revision ?? 0));
    const whole = this.#query(run, stale[0].buckets);
    const { axis, ...query } = whole;
    const charts = batch(stale, query);
    this.#loading.add(run);
    let [series, problem] = [[], null];
    try {
      ({ series } = await get(`runs/${segment(run.id)}/series`, { name: charts.map((chart) => chart.metric.name), ...query }));
    } catch (error) {
      problem = error;
    }
    const again = problem && isPassing(problem);
    for (const chart of charts) {
      const lines = series.filter((each) => each.name === chart.metric.name).map((each) => lineOf(each, run, axis));
      chart.problem = problem;
      if (!again) chart.loaded.set(run, { request: JSON.stringify(whole), revision, axis, lines });
    }
    this.#redraw();
    this.dispatchEvent(new Event("loaded"));
    if (again) await pause(RETRY_SECONDS);
    this.#loading.delete(run);
    this.#load(run);
  }
}

const isPassing = (error) => !error.status || error.status >= 500;

// As many charts as one request may ask for.
function batch(charts, { buckets, rank, host }) {
  const most = Math.min(MOST_NAMES, MOST_BUCKETS / buckets / Math.max(rank.length, host.length, 1));
  let characters = 0;
  return charts
    .filter((chart) => chart.buckets === buckets)
    .filter((chart, index) => {
      characters += new URLSearchParams({ name: chart.metric.name }).toString().length;
      return !index || (index + 1 <= most && characters <= MOST_CHARACTERS);
    });
}
