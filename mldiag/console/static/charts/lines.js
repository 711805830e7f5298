// The API's series, as lines to draw.

export const COLOURS = 14;
export const DASHES = [[], [7, 4], [2, 3], [10, 3, 2, 3]]; // each round of the colours has its own
export const dashOf = (colour) => Math.floor(colour / COLOURS) % DASHES.length;

export const xOf = (run, axis, step, time) =>
  axis === "step" ? step : time === null ? null : time - (axis === "elapsed" ? run.about.started_at : 0);

export function lineOf(series, run, axis) {
  const xsOf = ({ positions, times }) => positions.map((position, row) => xOf(run, axis, position, times[row]));
  return {
    ...series,
    run,
    xs: xsOf(series),
    faint: series.faint.map((part) => ({ xs: xsOf(part), times: part.times, values: part.values.map(Number) })),
    values: series.values.map(Number),
    means: series.means?.map(Number),
  };
}

// A line's replaced and overtaken points as one line, with a NaN wherever it is interrupted.
export function faintOf({ faint }) {
  return { xs: faint.flatMap(({ xs }) => [...xs, xs.at(-1)]), values: faint.flatMap(({ values }) => [...values, NaN]) };
}

// A moving average without a pull toward zero at its start. Where the points were thinned to each bucket's
// extremes, it averages the buckets' means: the extremes would give the middle of the range.
export function smoothed({ values, means }, weight) {
  let [average, mass] = [0, 0];
  return values.map((value, row) => {
    if (!Number.isFinite(value)) return value;
    mass = mass * weight + 1;
    average = average * (1 - 1 / mass) + (Number.isFinite(means?.[row]) ? means[row] : value) / mass;
    return average;
  });
}

// The first row at or after x.
export function rowFrom(xs, x) {
  let [low, high] = [0, xs.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (xs[middle] < x) low = middle + 1;
    else high = middle;
  }
  return low;
}

export function nearestRow(xs, x) {
  const row = Math.min(rowFrom(xs, x), xs.length - 1);
  return row > 0 && x - xs[row - 1] < xs[row] - x ? row - 1 : row;
}
