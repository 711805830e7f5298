// The user's chart options. The URL holds them, so that a view can be shared.

const AXES = ["step", "elapsed", "clock"];

export class View extends EventTarget {
  #inAddress;
  #writing;

  constructor(inAddress = true) {
    super();
    this.#inAddress = inAddress;
    const query = new URLSearchParams(inAddress ? location.search : "");
    const number = (key) => (query.get(key) ? Number(query.get(key)) : NaN);
    const [from, to] = [number("from"), number("to")];
    this.chosenX = AXES.find((axis) => axis === query.get("x")) ?? null;
    this.usualX = "step"; // a run without steps has only time
    this.zoom = from < to && Number.isFinite(to - from) ? [from, to] : null;
    this.step = /^-?\d{1,15}$/.test(query.get("step")) ? number("step") : null; // a step to mark
    this.time = Number.isFinite(number("time")) ? number("time") : null; // about when that step was
    this.whole = query.get("whole") === "1"; // the charts do not narrow to that step
    this.smooth = Math.min(Math.max(number("smooth") || 0, 0), 0.99);
    this.log = query.get("log") === "1";
    this.marks = query.get("marks") !== "0";
    this.ranks = [...new Set(query.getAll("rank").filter((text) => /^\d{1,9}$/.test(text)).map(Number))];
    this.hosts = [...new Set(query.getAll("host").filter(Boolean))];
    this.hidden = query.getAll("hide"); // runs, as in `run`
    this.full = query.get("full") === "1"; // the range includes diverged runs
    this.filter = query.get("filter") ?? "";
    this.closed = query.getAll("closed");
    this.opened = query.getAll("opened");
    this.chart = query.get("chart");
    this.runs = [...new Set(query.getAll("run").filter(Boolean))];
  }

  get x() {
    return this.chosenX ?? this.usualX;
  }

  set(changes) {
    if (changes.zoom) this.chosenX = this.x; // a range means nothing without its axis
    Object.assign(this, changes);
    // Browsers refuse a flood of changes to the URL, as a slider or a held key makes.
    if (this.#inAddress) this.#writing ??= setTimeout(() => this.#write(), 100);
    this.dispatchEvent(new Event("change"));
  }

  showWhole() {
    this.set({ zoom: null, whole: this.step !== null });
  }

  // Rounds the range, and keeps it wide enough to draw.
  zoomTo(from, to) {
    const least = this.x === "step" ? 2 : 0.05;
    const short = Math.max(least - (to - from), 0) / 2;
    const unit = this.x === "step" ? 1 : 1000;
    this.set({ zoom: [Math.floor((from - short) * unit) / unit, Math.ceil((to + short) * unit) / unit] });
  }

  matches(name) {
    const wanted = this.filter.toLowerCase().split("|").map((text) => text.trim()).filter(Boolean);
    return !wanted.length || wanted.some((text) => name.toLowerCase().includes(text));
  }

  #write() {
    this.#writing = undefined;
    const url = new URL(location.href);
    const values = {
      run: this.runs,
      hide: this.hidden,
      filter: this.filter,
      x: this.chosenX,
      from: this.zoom?.[0],
      to: this.zoom?.[1],
      step: this.step,
      time: this.time,
      whole: this.whole ? 1 : null,
      smooth: this.smooth || null,
      log: this.log ? 1 : null,
      full: this.full ? 1 : null,
      marks: this.marks ? null : 0,
      rank: this.ranks,
      host: this.hosts,
      closed: this.closed,
      opened: this.opened,
      chart: this.chart,
    };
    for (const [key, given] of Object.entries(values)) {
      url.searchParams.delete(key);
      for (const value of [given].flat()) if ((value ?? "") !== "") url.searchParams.append(key, value);
    }
    history.replaceState(null, "", url);
  }
}
