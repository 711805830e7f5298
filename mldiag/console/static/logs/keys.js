// The log by keyboard. It is one stop for Tab, and the arrows move between its lines.

export function listenForKeys(box, search, jump) {
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.closest("input, select, dialog")) return;
    event.preventDefault();
    search.select();
  });
  box.addEventListener("keydown", (event) => {
    if (event.shiftKey || event.altKey) return;
    const [end, by] = [{ Home: "start", End: "end" }[event.key], { ArrowUp: -1, ArrowDown: 1 }[event.key]];
    if (!end && !by) return;
    event.preventDefault();
    if (end) {
      box.focus();
      return jump(end);
    }
    const links = [...box.querySelectorAll(".when")];
    const { top, bottom } = box.getBoundingClientRect();
    const inSight = (link) => link.getBoundingClientRect().top >= top && link.getBoundingClientRect().top < bottom;
    const current = links.indexOf(document.activeElement);
    const next = current < 0 ? links[by > 0 ? "find" : "findLast"](inSight) : links[current + by];
    next?.focus({ preventScroll: true });
    next?.scrollIntoView({ block: "nearest" });
  });
}
