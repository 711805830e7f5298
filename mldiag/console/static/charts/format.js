// Numbers as text, in their units.
import { formatNumber } from "../dom.js";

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

export function formatValue(value, unit) {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "NaN" : value > 0 ? "+∞" : "−∞";
  if (!unit) return Math.abs(value) >= 1e4 && Math.abs(value) < 1e9 ? formatCount(Math.round(value)) : formatNumber(value);
  const [size, suffix] = multipleFor(value, unit);
  return formatNumber(Number((value / size).toPrecision(4))) + suffix;
}

export function formatTick(value, [size, suffix]) {
  const scaled = Number((value / size).toPrecision(12));
  if (scaled === 0) return "0";
  return (Math.abs(scaled) < 1e-3 || Math.abs(scaled) >= 1e12 ? scaled.toExponential() : scaled) + suffix;
}

export const formatCount = (count) => count.toLocaleString("en-US");

// As "1h 2m 3s", with as many decimals as `precision` seconds need.
export function formatElapsed(given, precision = 1) {
  const decimals = precision < 1 ? Math.min(Math.ceil(-Math.log10(precision)), 3) : 0;
  const seconds = Number(Math.abs(given).toFixed(decimals));
  const parts = [[Math.floor(seconds / 3600), "h"], [Math.floor(seconds / 60) % 60, "m"], [Number((seconds % 60).toFixed(decimals)), "s"]];
  const text = parts.filter(([count]) => count).map((part) => part.join("")).join(" ");
  return text ? `${given < 0 ? "−" : ""}${text}` : "0";
}

export function formatX(x, axis) {
  if (axis === "step") return `step ${formatCount(x)}`;
  if (axis === "elapsed") return formatElapsed(x, x < 600 ? 0.1 : 1);
  return new Date(x * 1000).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit" });
}
