// The overlay's legend: every run, with switches that hide it, show it alone or remove it.
import { segment } from "../api.js";
import { el, stateBadge } from "../dom.js";
import { counted, formatTime } from "../format.js";
import { runLink } from "../links.js";
import { swatch } from "./readout.js";

const byId = (id) => document.getElementById(id);

// Returns a function that brings the list up to date.
export function runList(board, remove) {
  const { view } = board;
  const [list, count, all, none] = ["overlaid", "overlaid-count", "show-all", "show-none"].map(byId);
  const rows = new Map(); // by run: its row, and what that was built from
  const hide = (runs) => view.set({ hidden: runs.map((run) => segment(run.id)) });
  all.onclick = () => hide([]);
  none.onclick = () => hide(board.runs);

  function build(run) {
    const toggle = () => hide(board.runs.filter((each) => board.isShown(each) === (each === run)));
    const isAlone = () => board.runs.every((each) => board.isShown(each) === (each === run));
    const only = () => hide(isAlone() ? [] : board.runs.filter((each) => each !== run));
    const { about } = run;
    const state = about ? about.state !== "succeeded" && stateBadge(about.state) : run.problem && el("span", { class: "bad" }, "cannot be shown");
    const action = (tag, text, label, more) => el(tag, { "aria-label": `${label} ${run.label}`, title: label, ...more }, text);
    return el("li", {
      onpointerenter: (event) => event.pointerType !== "touch" && board.highlight(run),
      onpointerleave: () => board.highlight(null),
      onfocusin: (event) => event.target.matches(":focus-visible") && board.highlight(run),
      onfocusout: () => board.highlight(null),
    },
    el("label", { title: about && `${run.fullTitle ?? about.name}\nStarted ${formatTime(about.started_at)}` },
      el("input", { type: "checkbox", class: "unseen", onchange: toggle }), swatch(run.colour),
      el("span", { class: "name" }, inParts(run.label), " ", state)),
    el("span", { class: "run-actions" },
      action("button", "Only", "Show only", { type: "button", onclick: only }),
      action("a", "Open", "Open", { href: runLink(run.id) }),
      action("button", "×", "Remove", { type: "button", onclick: () => remove(run) })));
  }

  board.addEventListener("pointed", () => {
    for (const [run, { row }] of rows) row.classList.toggle("pointed", run === board.pointed);
  });

  return () => {
    for (const [run, { row }] of rows) if (!board.runs.includes(run) && rows.delete(run)) row.remove();
    for (const run of board.runs) {
      const [made, old] = [JSON.stringify([run.label, run.about?.state, !run.problem]), rows.get(run)];
      if (old?.made !== made) {
        const row = build(run);
        const focused = [...(old?.row.querySelectorAll("input, button, a") ?? [])].indexOf(document.activeElement);
        if (old) old.row.replaceWith(row);
        else list.append(row);
        row.querySelectorAll("input, button, a")[focused]?.focus();
        rows.set(run, { row, made });
      }
      rows.get(run).row.querySelector("input").checked = board.isShown(run);
    }
    const shown = board.runs.filter((run) => board.isShown(run)).length;
    count.textContent = `${shown < board.runs.length ? `${shown} of ` : ""}${counted(board.runs.length, "run")}`;
    list.closest("aside").hidden = !board.runs.length;
  };
}

// Lines then break between a label's settings, and not inside one.
export const inParts = (title) => title.split(/(?<=,|·) /).flatMap((part, at) => [at > 0 && " ", el("span", { class: "part" }, part)]);
