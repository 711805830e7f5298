// The vertical scale. It maps values to 0…1 by itself, so that no magnitude can overflow the library's sums.
import { formatTick } from "./format.js";
import { multipleFor } from "../format.js";

const MARGIN = 0.06;

// `low` and `high` are finite, and above zero on a log scale.
export function verticalScale(low, high, log, unit) {
  const [forth, back] = log ? [Math.log10, (power) => 10 ** power] : [(value) => value / 4, (value) => value * 4];
  let [bottom, top] = [forth(low), forth(high)];
  const flat = top - bottom <= Math.max(Math.abs(top) * 1e-11, 1e-300);
  const margin = flat ? (log ? 0.3 : Math.abs(top) * 0.1 || 0.25) : (top - bottom) * MARGIN;
  const floor = flat && !log && low === 0 ? -margin * MARGIN : bottom - margin;
  [bottom, top] = [floor, top + margin];
  const [least, most] = [bottom, top].map((end) => Math.min(Math.max(back(end), -Number.MAX_VALUE), Number.MAX_VALUE));
  const place = (value) => (forth(value) - bottom) / (top - bottom);
  return {
    place,
    // [{at, label}], about `count` of them.
    ticks(count) {
      const wide = log && top - bottom > 0.9;
      const multiple = multipleFor(Math.max(Math.abs(low), Math.abs(high)), unit);
      const values = wide ? powers(bottom, top, count, unit) : evenly(least, most, count, multiple[0]);
      const label = (value) => formatTick(value, wide ? multipleFor(value, unit) : multiple);
      return values.map((value) => ({ at: place(value), label: label(value) })).filter(({ at }) => at >= 0 && at <= 1);
    },
  };
}

function evenly(least, most, count, size) {
  const rough = most / size / count - least / size / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = ([1, 2, 5].find((factor) => factor * power * 1.3 >= rough) ?? 10) * power * size;
  return Array.from({ length: 2 * count + 2 }, (_, index) => (Math.ceil(least / step) + index) * step);
}

function powers(bottom, top, count, unit) {
  const base = unit?.startsWith("bytes") ? 2 : 10;
  const [first, last] = [Math.floor(bottom / Math.log10(base)), Math.ceil(top / Math.log10(base))];
  const stride = Math.ceil((top - bottom) / Math.log10(base) / count);
  const each = count / (top - bottom);
  const factors = base === 2 || each < 1.6 ? [1] : each < 2.6 ? [1, 3] : [1, 2, 5];
  const values = [];
  for (let power = Math.floor(first / stride) * stride; power <= last; power += stride) {
    values.push(...factors.map((factor) => (base === 2 ? 2 ** power : Number(`${factor}e${power}`))));
  }
  return values;
}
