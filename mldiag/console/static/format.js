// Writes numbers, amounts and times. The templates' filters do the same, and a test compares the two.
const binary = (end) => ["B", "KiB", "MiB", "GiB", "TiB", "PiB"].map((name, power) => [1024 ** power, ` ${name}${end}`]);
const UNITS = {
  bytes: binary(""),
  bytes_per_second: binary("/s"),
  seconds: [[1e-6, " µs"], [1e-3, " ms"], [1, " s"]],
  percent: [[1, "%"]],
  watts: [[1, " W"], [1e3, " kW"]],
};
const COUNTS = [[1, ""], [1e3, "k"], [1e6, "M"], [1e9, "B"], [1e12, "T"]];

// [size, suffix] of the multiple that suits a value.
export function multipleFor(value, unit) {
  const size = Math.abs(value);
  const multiples = UNITS[unit] ?? (size >= 1e4 && size < 1e15 ? COUNTS : [[1, ""]]);
  return multiples.findLast(([each]) => each <= (size || 1)) ?? multiples[0];
}

export const formatCount = (count) => count.toLocaleString("en-US");
export const counted = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

// The API sends "NaN", "Infinity" and "-Infinity" as text.
export function formatNumber(given) {
  const value = Number(given);
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "NaN" : value > 0 ? "+∞" : "−∞";
  const rounded = Number(value.toPrecision(5));
  const size = Math.abs(rounded);
  if (size >= 1e9 || (size && size < 1e-4)) return rounded.toExponential();
  return size >= 1e4 ? formatCount(Math.sign(value) * Math.round(Math.abs(value))) : String(rounded);
}

// The time of a step or of an operation, to three digits.
export function formatSeconds(given) {
  const seconds = Number(given);
  if (!Number.isFinite(seconds)) return formatNumber(seconds);
  if (seconds < 0) return `-${formatSeconds(-seconds)}`;
  if (seconds >= 1e4) return `${formatNumber(seconds)} s`;
  if (seconds >= 99.95) return `${formatCount(Math.round(seconds))} s`;
  if (seconds >= 0.9995) return `${+seconds.toPrecision(3)} s`;
  if (seconds < 1e-6) return "0 ms";
  return seconds >= 9.995e-5 ? `${+(seconds * 1e3).toPrecision(3)} ms` : `${+(seconds * 1e6).toPrecision(3)} µs`;
}

// A metric's value. Its unit is one of those that the API names, or nothing.
export function formatValue(given, unit) {
  const value = Number(given);
  if (!unit || !Number.isFinite(value)) return formatNumber(value);
  if (unit === "seconds") return formatSeconds(value);
  const [size, suffix] = multipleFor(value, unit);
  return formatNumber(Number((value / size).toPrecision(4))) + suffix;
}

export const formatShare = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`);

// How long a run or a wait took.
export function formatDuration(given) {
  const seconds = Math.max(0, Math.round(given));
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  if (hours) return `${hours} h ${minutes} min`;
  return minutes ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

// Inside Airflow, theme.js sets the time zone that the user chose there. Otherwise it is the browser's.
export const timeZone = () => document.documentElement.dataset.timeZone;

const dateFormats = new Map(); // making one takes far longer than using it
// The clock has 24 hours everywhere, as in logs and in Airflow.
export function formatTime(seconds, parts = { dateStyle: "medium", timeStyle: "medium" }) {
  const options = { ...parts, hourCycle: "h23", timeZone: timeZone() };
  const key = JSON.stringify(options);
  if (!dateFormats.has(key)) dateFormats.set(key, new Intl.DateTimeFormat([], options));
  return dateFormats.get(key).format(seconds * 1000);
}
