// What is shown, as the URL and the form hold it: {filter, at, context}.
import { formatTime, timeZone } from "../format.js";

const FIELDS = ["text", "name", "min_step", "max_step", "host", "rank", "severity", "since", "until"];
const TIMES = ["since", "until"];
const KINDS = { output: "output", metric: "metrics", event: "events" };

export const kindsOf = (filter) => (filter.kind.length ? filter.kind : filter.name ? ["metric", "event"] : ["output"]);
export const narrows = (filter) => FIELDS.some((field) => field !== "host" && filter[field]);
// Matches Filter.is_a_search in mldiag/logs/entries.py.
export const isSearch = (filter) => ["text", "name", "severity", "min_step", "max_step"].some((field) => filter[field]);

export function viewOf(query) {
  const asked = query.getAll("kind");
  const filter = { kind: Object.keys(KINDS).filter((kind) => asked.includes(kind) || asked.includes("all")) };
  for (const field of FIELDS) if (query.get(field)) filter[field] = query.get(field);
  return { filter, at: query.get("at") || "end", context: query.has("context") };
}

export function addressOf({ filter, at, context }, base = location.href) {
  const url = new URL(base);
  for (const key of [...FIELDS, "kind", "at", "context", "missing"]) url.searchParams.delete(key);
  for (const [key, values] of Object.entries(filter)) for (const value of [values].flat()) url.searchParams.append(key, value);
  if (at !== "end") url.searchParams.set("at", at);
  if (context) url.searchParams.set("context", "1");
  return url;
}

// In context, a match is shown among all the lines that its hosts printed.
export const queryOf = ({ filter, context }) =>
  context ? { kind: [...new Set(["output", ...kindsOf(filter)])], host: filter.host } : filter;

export function fillForm(form, filter) {
  for (const box of form.elements.kind) box.checked = kindsOf(filter).includes(box.value);
  for (const field of FIELDS) {
    const value = filter[field] ?? "";
    form.elements[field].value = TIMES.includes(field) && value ? localTime(value) : value;
  }
}

export function readForm(form) {
  const filter = { kind: [...form.elements.kind].filter((box) => box.checked).map((box) => box.value) };
  for (const field of FIELDS) {
    const { value } = form.elements[field];
    if (value) filter[field] = TIMES.includes(field) ? secondsAt(value) + (field === "until" ? 0.999 : 0) : value;
  }
  if (filter.kind.join() === kindsOf({ ...filter, kind: [] }).join()) filter.kind = [];
  return filter;
}

// The form's times are in the zone that the lines' times are shown in. Swedish dates have the order of ISO 8601.
function localTime(seconds) {
  const time = new Date(seconds * 1000);
  return Number.isNaN(time.getTime()) ? "" : time.toLocaleString("sv-SE", { timeZone: timeZone() }).replace(" ", "T");
}

function secondsAt(local) {
  const asUtc = (text) => Date.parse(`${text}Z`) / 1000;
  const closer = (guess) => guess + asUtc(local) - asUtc(localTime(guess));
  return closer(closer(asUtc(local))); // twice, since the clocks may change in between
}

export function describe(filter) {
  const part = (field, words) => ((filter[field] ?? "") === "" ? null : words(filter[field]));
  const kinds = new Intl.ListFormat("en").format(kindsOf(filter).map((kind) => KINDS[kind]));
  const parts = [
    part("text", (text) => `with “${text}”`),
    part("name", (name) => `named ${name}`),
    part("severity", (severity) => `${severity} or worse`),
    part("host", (host) => `on ${host}`),
    part("rank", (rank) => `of rank ${rank}`),
    part("min_step", (step) => `from step ${step}`),
    part("max_step", (step) => `up to step ${step}`),
    part("since", (time) => `from ${formatTime(time)}`),
    part("until", (time) => `until ${formatTime(time)}`),
  ].filter(Boolean);
  return parts.length ? `${kinds} ${parts.join(", ")}` : `all ${kinds}`;
}
