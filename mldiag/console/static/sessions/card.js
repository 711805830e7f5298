// One profile session.
import { address, get } from "../api.js";
import { el, prose, showProblem, stateBadge } from "../dom.js";
import { counted, formatNumber, formatSeconds, formatShare, formatTime } from "../format.js";

const TRIGGERS = { on_demand: "on demand" };
const PARTS = JSON.parse(document.getElementById("sessions").dataset.partNames);
const chosenRanks = new Map(); // by session, so that the choice outlasts a card that is drawn again
const steps = (of) => (of.first_step === null ? "" : `${of.first_step}–${of.last_step ?? ""}`);
const stepTime = (summary) => (summary.step_time === null ? "" : formatSeconds(summary.step_time));

// A heading that ends in "#" is that of a column of figures.
function table(headings, rows) {
  const kind = (at) => ({ class: headings[at].endsWith("#") && "figure" });
  return el("div", { class: "scrolls" }, el("table", {},
    el("thead", {}, el("tr", {}, headings.map((text, at) => el("th", kind(at), text.replace("#", ""))))),
    el("tbody", {}, rows.map((cells) => el("tr", {}, cells.map((cell, at) => el("td", kind(at), cell)))))));
}

// Matches `shares` in mldiag/model/trace_summary.py.
function shares(summary) {
  if (summary.time) {
    const { parts } = summary.time;
    const total = Object.values(parts).reduce((sum, seconds) => sum + seconds, 0) || 1;
    return Object.keys(PARTS).filter((name) => name in parts).map((name) => [name, parts[name] / total]);
  }
  const told = ["input", "compute", "communication"]
    .filter((name) => summary[`${name}_time`] !== null && summary.duration)
    .map((name) => [name, summary[`${name}_time`] / summary.duration]);
  return told.length ? [...told, ["other", Math.max(0, 1 - told.reduce((sum, [, share]) => sum + share, 0))]] : [];
}

function bar(parts) {
  return el("div", { class: "shares", "aria-hidden": "true" }, parts.map(([name, share]) => {
    const piece = el("span", { class: `part-${name}` });
    piece.style.width = `${100 * share}%`;
    return piece;
  }));
}

function findings(summary, ofSeveral) {
  const parts = shares(summary).filter(([, share]) => share > 0.005);
  const idle = summary.time?.device_idle ?? null;
  const headline = summary.step_time === null
    ? `No whole step in ${formatSeconds(summary.duration)}`
    : `Step time ${stepTime(summary)} over ${counted(summary.steps, "step")}`;
  const count = summary.steps || 1;
  const operations = summary.operations.slice(0, 10).map((each) => [
    el("span", { class: "code" }, each.name),
    formatSeconds(each.self_time / count),
    formatShare(each.share),
    formatNumber(Number((each.count / count).toFixed(2))),
  ]);
  const headings = summary.steps ? ["Self time per step#", "Share of a step#", "Calls per step#"] : ["Self time#", "Share of the trace#", "Calls#"];
  const overlap = "Operations that run side by side share the time that they cover, so a share can be less than the self time suggests.";
  return [
    el("p", { class: "headline" }, headline, (ofSeveral || summary.rank > 0) && el("span", { class: "quiet" }, ` on rank ${summary.rank}`),
      idle !== null && el("span", { class: "quiet" }, ` · ${summary.device.toUpperCase()} idle ${formatShare(idle)}`)),
    parts.length > 0 && [bar(parts), el("div", { class: "legend" }, parts.map(([name, share]) => [el("span", { class: `part-${name}` }, `${PARTS[name] ?? name} ${formatShare(share)}`), " "]))],
    operations.length > 0 && el("details", { "data-name": "operations" },
      el("summary", {}, "Top operations"), table(["Operation", ...headings], operations), el("p", { class: "quiet" }, overlap)),
  ];
}

function partsTable(session, path, summaries) {
  return table(["Host", "Rank", "State", "Steps", "Step time#", "Stacks#"], session.parts.map((part) => {
    const summary = summaries.find(({ host, rank }) => host === part.host && rank === part.rank);
    return [
      part.host,
      part.rank,
      [stateBadge(part.state), part.reason && el("div", { class: "quiet" }, prose(part.reason))],
      steps(part),
      summary && stepTime(summary),
      stacksLink(session, part, path),
    ];
  }));
}

function stacksLink(session, { state, has_stacks, host, rank }, path, kind) {
  const href = address(`api/v1/${path}/stacks`, { attempt: session.attempt, host, rank });
  return state === "done" && has_stacks && el("a", { href, class: kind }, "Stacks");
}

// Every rank's summary costs a read of the store, or even of its trace, so it waits until it is wanted.
async function withDetails(box, session, path, show) {
  box.ariaBusy = "true";
  const problem = el("p", { class: "alert", role: "alert" });
  try {
    const details = await get(path, { attempt: session.attempt });
    box.replaceChildren(el("div", {}, show(details)), problem);
    showProblem(problem, details.problems.length ? { message: details.problems.join("\n") } : null);
  } catch (error) {
    box.querySelector(".alert")?.remove();
    box.append(problem);
    showProblem(problem, error);
  }
  box.ariaBusy = null;
}

export function sessionCard(session, attemptTitle, runPath) {
  const path = `${runPath}/profiles/${session.id}`;
  const several = session.parts.length > 1;
  const starts = session.parts.map((part) => part.started_at).filter(Boolean);
  const began = starts.length ? Math.min(...starts) : session.requested_at;
  const facts = [
    TRIGGERS[session.trigger] ?? session.trigger,
    attemptTitle,
    steps(session) && `steps ${steps(session)}`,
    session.hosts.length > 3 ? counted(session.hosts.length, "host") : session.hosts.join(", "),
    began && formatTime(began),
  ];
  const summary = el("div", {}, session.summary ? findings(session.summary, several) : session.viewer && el("p", {},
    el("button", { class: "button small", type: "button", onclick: showSummary }, "Work out its summary")));
  const traced = session.parts.filter((part) => part.state === "done" && part.rank !== null);
  const key = JSON.stringify([session.attempt, session.id]);
  const titleOf = ({ rank, host }) => (traced.filter((part) => part.rank === rank).length > 1 ? `Rank ${rank} on ${host}` : `Rank ${rank}`);
  const chooser = el("select", { "aria-label": "Summary of", onchange: () => (chosenRanks.set(key, chooser.value), showSummary()) },
    traced.map((part) => el("option", { selected: titleOf(part) === chosenRanks.get(key) }, titleOf(part))));
  const ranks = el("div", {}, several && partsTable(session, path, session.summary ? [session.summary] : []));

  function showSummary() {
    withDetails(summary, session, path, ({ summaries }) => {
      const part = traced[chooser.selectedIndex];
      const found = summaries.find(({ host, rank }) => host === part.host && rank === part.rank);
      const shown = el("div", {}, found ? findings(found, several) : el("p", { class: "quiet" }, `${titleOf(part)} has no summary.`));
      if (summary.querySelector("details[open]")) shown.querySelector("details")?.setAttribute("open", "");
      return shown;
    });
  }
  if (chooser.selectedIndex > 0) showSummary();
  function fillRanks({ target }) {
    if (target.open && session.viewer) withDetails(ranks, session, path, (d) => partsTable(d, path, d.summaries));
  }

  return el("article", { class: "card session", tabindex: -1, "aria-label": session.id },
    el("header", {},
      el("div", {},
        el("h2", {}, session.id, " ", stateBadge(session.state), session.cut_off && [" ", el("small", { class: "mark" }, "cut off")]),
        el("div", { class: "quiet" }, facts.filter(Boolean).join(" · "))),
      el("div", { class: "actions" },
        traced.length > 1 && chooser,
        session.parts.length === 1 && stacksLink(session, session.parts[0], path, "button"),
        session.viewer && el("a", { class: "button", href: address(session.viewer) }, "Open in XProf"))),
    session.reason && el("p", {}, prose(session.reason)),
    summary,
    several && el("details", { "data-name": "ranks", ontoggle: fillRanks }, el("summary", {}, "Hosts and ranks"), ranks));
}
