// Supplies the chart "Over time" with one rank's step_parts/ series.
import { get } from "../api.js";
import { showProblem } from "../dom.js";
import { Timeline } from "./timeline.js";
import { binsOf } from "./timeline_bins.js";

const PREFIX = "step_parts/";
const BUCKETS = 400;
const MOST_BINS = 120; // a single point rests on few samples, and is noisy

export function timelineSection(runPath, partNames) {
  const [section, box, readout, allSteps] = ["over-time", "timeline", "timeline-readout", "all-steps"].map((id) => document.getElementById(id));
  const problem = section.querySelector(".alert");
  let [subject, zoom, latest] = [null, null, 0];
  const timeline = new Timeline(box, readout, zoomTo);

  function zoomTo(range) {
    zoom = range;
    allSteps.hidden = !zoom;
    load(subject);
  }

  async function load(wanted) {
    if (subject?.attempt !== wanted.attempt) [zoom, allSteps.hidden] = [null, true];
    subject = wanted;
    const turn = ++latest;
    try {
      const { metrics } = await get(`${runPath}/metrics`, { attempt: wanted.attempt });
      const recorded = new Set(metrics.filter((metric) => metric.section === "step_parts").map((metric) => metric.name));
      const name = Object.keys(partNames).map((part) => PREFIX + part).filter((each) => recorded.has(each));
      const query = { ...wanted, name, buckets: BUCKETS, from: zoom?.[0], to: zoom?.[1] };
      const { series } = name.length ? await get(`${runPath}/series`, query) : { series: [] };
      if (turn !== latest) return;
      const drawn = series.filter((each) => each.values.some((value) => value > 0));
      const parts = drawn.map((each) => each.name.slice(PREFIX.length)).map((part) => ({ name: part, title: partNames[part] }));
      section.hidden = !name.length;
      showProblem(problem, null);
      timeline.draw(parts, binsOf(drawn, MOST_BINS), zoom);
    } catch (error) {
      if (turn !== latest) return;
      section.hidden = false;
      showProblem(problem, error);
    }
  }

  allSteps.addEventListener("click", () => zoomTo(null));
  return { load, hasFailed: () => !problem.hidden };
}
