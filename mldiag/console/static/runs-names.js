// Shortens long names so that the part in which they differ remains.
const SEPARATOR = /[\s._/=,:[(-]/;

function sharedLength(first, second) {
  let at = 0;
  while (at < first.length && first[at] === second[at]) at++;
  return at;
}

// Returns a function that shortens any of these names to about `longest` letters, of which `start` are its first.
export function shortener(names, longest = 56, start = 14) {
  const all = [...new Set(names)].map((name) => [name, [...name]]);
  return (name) => {
    const letters = [...name];
    if (letters.length <= longest) return name;
    const part = (from, to) => letters.slice(from, to).join("");
    const shared = all.filter(([other]) => other !== name).map(([, other]) => sharedLength(letters, other));
    const [differs, room, end] = [Math.max(0, ...shared), longest - start, Math.ceil(longest / 3)];
    if (differs < longest - end - 3) return `${part(0, longest - end)}…${part(-end)}`;
    const earliest = Math.max(start + 1, Math.min(differs - Math.floor(room / 2), letters.length - room));
    const word = letters.findIndex((_, at) => at >= earliest && at <= differs && SEPARATOR.test(letters[at - 1]));
    const from = word < 0 ? earliest : word;
    return `${part(0, start)}…${part(from, from + room)}${from + room < letters.length ? "…" : ""}`;
  };
}

// Airflow's ids end in a time with microseconds and an offset, which tell nobody anything.
export const shortPipelineRun = (id) => id.replace(/(T\d\d:\d\d:\d\d)(\.\d+)?\+00:00/, "$1");
