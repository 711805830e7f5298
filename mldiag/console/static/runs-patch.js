// Changes only what differs, so that focus, selected text and scroll positions survive an update.

// Children with a data-key keep their element when they move. The others are matched by position.
export function patchChildren(parent, fresh) {
  const focused = document.activeElement;
  const keyOf = (node, position) => `${node.nodeName} ${node.dataset?.key ?? position}`;
  const old = new Map([...parent.childNodes].map((node, position) => [keyOf(node, position), node]));
  const wanted = fresh.filter(Boolean).map((node, position) => {
    const kept = old.get(keyOf(node, position));
    old.delete(keyOf(node, position));
    return kept ? patch(kept, node) : node;
  });
  const staying = new Set(wanted);
  for (const node of [...parent.childNodes]) if (!staying.has(node)) node.remove();
  wanted.forEach((node, position) => {
    if (parent.childNodes[position] !== node) parent.insertBefore(node, parent.childNodes[position] ?? null);
  });
  if (document.activeElement !== focused && focused.isConnected) focused.focus({ preventScroll: true });
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patchChildren(old, [...fresh.childNodes]);
  return old;
}

export const patchText = (element, text) => patchChildren(element, [document.createTextNode(text)]);
