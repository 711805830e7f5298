// Describes one cell of a pipeline's grid, in a sign and in words.
import { formatCount, formatDuration, formatSeconds, formatShare } from "../format.js";

// Each mark's sign, and its meaning in the key.
export const MARKS = {
  same: ["✓", "As usual"],
  slower: ["+", "Slower"],
  faster: ["−", "Faster"],
  failed: ["✕", "Failed"],
  lost: ["✕", "Lost"],
  cancelled: ["■", "Cancelled"],
  running: ["▶", "Running"],
  skipped: ["–", "Skipped"],
  not_comparable: ["≠", "Not comparable"],
  inconclusive: ["≈", "Busy machine"],
  unknown: ["·", "Nothing to compare"],
  unread: ["…", "Not compared yet"],
};
export const lookOf = (mark) => (mark === "usual" ? "same" : mark);
export const sizeOf = (cell) => Object.values(cell.marks).reduce((sum, count) => sum + count);
export const failuresIn = (cell) => (cell.marks.failed ?? 0) + (cell.marks.lost ?? 0);

const times = (ratio) => `${+ratio.toPrecision(2)}x`;
const signed = (ratio) => (ratio >= 1.995 ? times(ratio) : `${ratio < 1 ? "−" : "+"}${Math.round(100 * Math.abs(ratio - 1))}%`);

export function signOf(cell) {
  const { mark, speed } = cell.run;
  if (failuresIn(cell) && sizeOf(cell) > 1) return `✕${failuresIn(cell)}`;
  return mark === "slower" || mark === "faster" ? signed(speed.ratio) : MARKS[lookOf(mark)][0];
}

// As in "its steps took 40% longer".
export function changeInWords({ ratio, measure }) {
  const what = measure === "step_time" ? "its steps took" : "it took";
  if (ratio >= 1.995) return `${what} ${times(ratio)} as long`;
  return `${what} ${formatShare(Math.abs(ratio - 1))} ${ratio > 1 ? "longer" : "less time"}`;
}

// A failure is stored as "cause: summary".
export const failureInWords = (run) => run.failure?.replace(/^[a-z_]+: /, "") ?? "";
export const timeOf = (run) =>
  run.step_time ? `${formatSeconds(run.step_time)} a step` : run.duration === null ? "" : formatDuration(run.duration);

export function verdictOf(run) {
  const { mark, speed } = run;
  const against = () => `${changeInWords(speed)} than in the last good run`.replace("as long than", "as long as");
  if (mark === "slower" || mark === "faster") return `${MARKS[mark][1]}: ${against()}.`;
  if (mark === "usual") return `As usual: ${against()}, which is within this task's usual variation.`;
  if (mark === "same") return "As fast as the last good run, within the noise.";
  if (mark === "not_comparable") return speed.note;
  if (mark === "inconclusive") return `A busy machine hides its own speed: ${speed.note}.`;
  if (mark === "unknown") return speed.note ?? (speed.base ? "There is too little data to compare its speed." : "No earlier run of this task has succeeded.");
  return `${[MARKS[mark][1], failureInWords(run)].filter(Boolean).join(": ").replace(/\.$/, "")}.`;
}

// As in "12 runs: 2 failed, 10 as usual".
export function countsInWords(cell) {
  const counts = Object.keys(MARKS).map((look) => [look, (cell.marks[look] ?? 0) + (look === "same" ? (cell.marks.usual ?? 0) : 0)]);
  const said = counts.filter(([, count]) => count).map(([look, count]) => `${formatCount(count)} ${MARKS[look][1].toLowerCase()}`);
  return `${formatCount(sizeOf(cell))} runs: ${said.join(", ")}`;
}

export const instanceName = (task, run) => task + (run.index === null ? "" : `[${run.index}]`) + (run.iteration ? ` #${run.iteration}` : "");
