// Writes the values on a chart's axes.
import { formatCount, formatTime } from "../format.js";

export function formatTick(value, [size, suffix]) {
  const scaled = Number((value / size).toPrecision(12));
  if (scaled === 0) return "0";
  return (Math.abs(scaled) < 1e-3 || Math.abs(scaled) >= 1e12 ? scaled.toExponential() : scaled) + suffix;
}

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
  return formatTime(x, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit" });
}
