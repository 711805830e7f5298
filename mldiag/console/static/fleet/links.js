// The addresses that the pages about pipelines lead to. They match mldiag/model/links.py.
import { address, segment } from "../api.js";

export const pipelinePage = ({ orchestrator, deployment, name }) => `pipelines/${[orchestrator, deployment, name].map(segment).join("/")}`;
export const pipelineRunLink = (page, name) => address(`${page}/runs/${segment(name)}`);
export const runLink = (id, rest = "") => address(`runs/${segment(id)}${rest}`);
export const comparisonLink = (run) => address(`runs/${segment(run.id)}/compare`, { base: run.speed?.base && segment(run.speed.base) });
