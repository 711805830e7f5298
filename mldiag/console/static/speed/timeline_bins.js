// Puts the series of a step's parts on common ranges of steps, so that they can be stacked.

// A point describes the steps since the point before it. Returns a series' value at each of `positions`.
// A part's series begins when the part first takes time. Where the API left points out, it gives their mean.
function valuesAt(positions, series) {
  let row = 0;
  return positions.map((position) => {
    while (series.positions[row] < position) row += 1;
    const value = Number((series.means ?? series.values)[row]);
    return position >= series.positions[0] && Number.isFinite(value) ? value : 0;
  });
}

// Returns at most `most` bins of {from, to, seconds}, where `seconds` has the mean step of each series.
export function binsOf(allSeries, most) {
  const positions = [...new Set(allSeries.flatMap((series) => series.positions))].sort((a, b) => a - b);
  if (!positions.length) return [];
  const columns = allSeries.map((series) => valuesAt(positions, series));
  // Nothing says how many steps the first point describes, so it counts as many as the second.
  const start = Math.max(positions.length > 1 ? 2 * positions[0] - positions[1] : 0, Math.min(0, positions[0] - 1));
  const width = (positions.at(-1) - start) / most;
  const bins = [];
  positions.forEach((to, row) => {
    const from = positions[row - 1] ?? Math.min(start, to - 1);
    const last = bins.at(-1);
    const bin = last && last.to - last.from < width ? last : { from, totals: columns.map(() => 0) };
    if (bin !== last) bins.push(bin);
    bin.to = to;
    columns.forEach((column, at) => (bin.totals[at] += column[row] * (to - from)));
  });
  return bins.map(({ from, to, totals }) => ({ from, to, seconds: totals.map((total) => total / (to - from)) }));
}
