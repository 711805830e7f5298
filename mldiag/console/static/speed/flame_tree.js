// Adds sampled stacks up into the tree that a flame graph draws.

// A library's line is only where its function begins, so it is left out.
export const placeOf = ({ file, line, is_library }) => file.slice(file.lastIndexOf("/") + 1) + (is_library ? "" : `:${line}`);

// Whether a frame's function, or its file and line, contain the text. "a.py:4" does not find line 41.
export function matches(frame, text) {
  const [wanted, place] = [text.toLowerCase(), `${frame.file}:${frame.line}`.toLowerCase()];
  return frame.function.toLowerCase().includes(wanted) || (/:\d+$/.test(wanted) ? place.endsWith(wanted) : place.includes(wanted));
}

// The seconds of the stacks in which some frame matches. A stack counts once, however many of its frames do.
export function matchingSeconds({ frames, stacks }, text) {
  const found = frames.map((frame) => matches(frame, text));
  return stacks.reduce((total, stack) => total + (stack.frames.some((at) => found[at]) ? stack.seconds : 0), 0);
}

// A frame's position differs from one answer to the next, and its text would make the nodes' ids long.
const numbers = new Map();
function keyOf(frame) {
  const text = JSON.stringify([frame.file, frame.line, frame.function]);
  if (!numbers.has(text)) numbers.set(text, numbers.size);
  return numbers.get(text);
}

// A node has a `frame`, or a `part` of the step, or neither if it is the root. Its `id` is its path, and so
// is the same in the tree of later samples. A frame for which `isShown(frame, caller)` is false is skipped.
export function treeOf({ role, frames, stacks }, isShown) {
  const newNode = (id, parent, fields) => ({ id, parent, depth: parent ? parent.depth + 1 : 0, seconds: 0, hidden: 0, byKey: new Map(), ...fields });
  const root = newNode("", null);
  const nodes = new Map([["", root]]);
  const keys = frames.map(keyOf);
  for (const stack of stacks) {
    const known = stack.frames.filter((at) => frames[at]);
    const calls = known.filter((at, depth) => isShown(frames[at], frames[known[depth - 1]])).map((at) => [keys[at], { frame: frames[at] }]);
    const path = [root];
    for (const [key, fields] of role === "training" ? [[stack.part, { part: stack.part }], ...calls] : calls) {
      const parent = path.at(-1);
      if (!parent.byKey.has(key)) parent.byKey.set(key, newNode(`${parent.id}/${key}`, parent, fields));
      path.push(parent.byKey.get(key));
    }
    for (const node of path) {
      node.seconds += stack.seconds;
      node.hidden += stack.hidden;
      nodes.set(node.id, node);
    }
  }
  for (const node of nodes.values()) node.children = [...node.byKey.values()].sort((a, b) => b.seconds - a.seconds);
  return { root, nodes };
}
