// One profile session.
import { address, get } from "../api.js";
import { el, showProblem, stateBadge } from "../dom.js";
import { formatTime } from "../format.js";

const TRIGGERS = { on_demand: "on demand" };
const PARTS = JSON.parse(document.getElementById("sessions").dataset.partNames);
const percent = (share, digits = 0) => `${(share * 100).toFixed(digits)}%`;
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const time = (seconds) => (seconds >= 0.9995 ? `${+seconds.toPrecision(3)} s` : `${+(seconds * 1000).toPrecision(3)} ms`);
const steps = (of) => (of.first_step === null ? "" : `${of.first_step}–${of.last_step ?? ""}`);
const stepTime = (summary) => (summary.step_time === null ? "" : time(summary.step_time));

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
    piece.style.width = percent(share, 2);
    return piece;
  }));
}

function findings(summary, ofSeveral) {
  const parts = shares(summary).filter(([, share]) => share > 0.005);
  const idle = summary.time?.device_idle ?? null;
  const headline = summary.step_time === null
    ? `No whole step in ${time(summary.duration)}`
    : `Step time ${stepTime(summary)} over ${plural(summary.steps, "step")}`;
  const operations = summary.operations.slice(0, 10).map((each) =>
    [el("span", { class: "code" }, each.name), time(each.self_time), percent(each.share, 1), each.count]);
  return [
    el("p", { class: "headline" }, headline, (ofSeveral || summary.rank > 0) && el("span", { class: "quiet" }, ` on rank ${summary.rank}`),
      idle !== null && el("span", { class: "quiet" }, ` · ${summary.device.toUpperCase()} idle ${percent(idle)}`)),
    parts.length > 0 && [bar(parts), el("div", { class: "legend" }, parts.map(([name, share]) => [el("span", { class: `part-${name}` }, `${PARTS[name] ?? name} ${percent(share)}`), " "]))],
    operations.length > 0 && el("details", { "data-name": "operations" },
      el("summary", {}, "Top operations"), table(["Operation", "Self time#", summary.steps ? "Share of a step#" : "Share#", "Count#"], operations)),
  ];
}

function partsTable(session, path, summaries) {
  return table(["Host", "Rank", "State", "Steps", "Step time#", "Stacks#"], session.parts.map((part) => {
    const summary = summaries.find(({ host, rank }) => host === part.host && rank === part.rank);
    return [
      part.host,
      part.rank,
      [stateBadge(part.state), part.reason && el("div", { class: "quiet" }, part.reason)],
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
  const began = session.parts.find((part) => part.started_at)?.started_at ?? session.requested_at;
  const facts = [
    TRIGGERS[session.trigger] ?? session.trigger,
    attemptTitle,
    steps(session) && `steps ${steps(session)}`,
    session.hosts.length > 3 ? plural(session.hosts.length, "host") : session.hosts.join(", "),
    began && formatTime(began),
  ];
  const summary = el("div", {}, session.summary ? findings(session.summary, several) : session.viewer && el("p", {},
    el("button", { class: "button small", type: "button", onclick: workOut }, "Work out its summary")));
  const ranks = el("div", {}, several && partsTable(session, path, session.summary ? [session.summary] : []));

  function workOut() {
    withDetails(summary, session, path, (details) => details.summary && findings(details.summary, several));
  }
  function fillRanks({ target }) {
    if (target.open && session.viewer) withDetails(ranks, session, path, (d) => partsTable(d, path, d.summaries));
  }

  return el("article", { class: "card session", tabindex: -1, "aria-label": session.id },
    el("header", {},
      el("div", {},
        el("h2", {}, session.id, " ", stateBadge(session.state), session.cut_off && [" ", el("small", { class: "mark" }, "cut off")]),
        el("div", { class: "quiet" }, facts.filter(Boolean).join(" · "))),
      el("div", { class: "actions" },
        session.parts.length === 1 && stacksLink(session, session.parts[0], path, "button"),
        session.viewer && el("a", { class: "button", href: address(session.viewer) }, "Open in XProf"))),
    session.reason && el("p", {}, session.reason),
    summary,
    several && el("details", { "data-name": "ranks", ontoggle: fillRanks }, el("summary", {}, "Hosts and ranks"), ranks));
}
