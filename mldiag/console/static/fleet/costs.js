// Lists the causes of failure, or the kinds of finding. Each unfolds into the runs in which it cost most.
import { segment } from "../api.js";
import { el, prose } from "../dom.js";
import { counted } from "../format.js";
import { formatHours, sized } from "./hours.js";
import { runLink } from "../links.js";
import { momentOf } from "./page.js";

const SHOWN = 6;
const KINDS = {
  cause: { title: "Commonest causes of failure", hint: "with the hours lost", none: "No attempt has failed in this week.", page: "", anchor: "#verdict" },
  finding: { title: "Findings that cost most", hint: "with the hours at stake", none: "No run of this week has a finding.", page: "/speed", anchor: "" },
};

function runsOf({ page, anchor }, title, { runs, limit }, key, resource) {
  const item = (run) => el("li", {},
    el("div", {},
      el("a", { href: runLink(run.id, `${page}?attempt=${segment(run.attempt)}${anchor}`) }, run.name), " ", el("span", { class: "quiet whole" }, momentOf(run.started_at)),
      run.summary !== title && el("div", { class: "quiet" }, prose(run.summary))),
    el("span", { class: "figure" }, run.machine_hours ? formatHours(run[`${resource}_hours`]) : ""));
  const more = { class: "button small", type: "button", "data-key": `more ${key}`, "data-more": key };
  return el("div", { class: "behind" }, el("ul", {}, runs.slice(0, limit).map(item)), runs.length > limit && el("button", more, "Show more runs"));
}

// `unfolded` has the runs of each open item by "kind name", and the kind alone if its whole list shows.
export function costsOf(kind, given, resource, unfolded) {
  const hoursOf = (cost) => cost[`${resource}_hours`];
  const costs = kind === "finding" ? given.toSorted((one, other) => hoursOf(other) - hoursOf(one)) : given;
  const most = Math.max(...costs.map(hoursOf));
  const item = (cost) => {
    const key = `${kind} ${cost.name}`;
    return el("li", {},
      el("button", { class: "cost", type: "button", "data-key": key, "data-fold": key, "aria-expanded": String(unfolded.has(key)) },
        el("span", { class: "title" }, prose(cost.title)),
        el("span", { class: "quiet figure" }, counted(cost.count, "attempt")),
        sized(el("span", { class: `stack thin ${kind}` }), most ? hoursOf(cost) / most : 0),
        el("b", { class: "figure" }, cost.machine_hours ? formatHours(hoursOf(cost)) : "–")),
      unfolded.has(key) && runsOf(KINDS[kind], cost.title, unfolded.get(key), key, resource));
  };
  const all = { class: "button small", type: "button", "data-key": kind, "data-fold": kind, "aria-expanded": String(unfolded.has(kind)) };
  return [
    el("div", { class: "card-head" },
      el("h2", {}, KINDS[kind].title, costs.length > 0 && el("span", { class: "quiet" }, KINDS[kind].hint)),
      costs.length > SHOWN && el("button", all, unfolded.has(kind) ? "Show fewer" : `Show all ${costs.length}`)),
    costs.length ? el("ol", { class: "costs" }, (unfolded.has(kind) ? costs : costs.slice(0, SHOWN)).map(item)) : el("p", { class: "quiet" }, KINDS[kind].none),
  ];
}
