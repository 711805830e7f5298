// The addresses of the pages of runs and pipelines. They match mldiag/model/links.py.
import { address, segment } from "./api.js";

export const pathOfPipeline = ({ orchestrator, deployment, name }) => `pipelines/${[orchestrator, deployment, name].map(segment).join("/")}`;
export const pipelineRunLink = (page, name) => address(`${page}/runs/${segment(name)}`);
export const runLink = (id, rest = "") => address(`runs/${segment(id)}${rest}`);
export const comparisonLink = (run) => address(`runs/${segment(run.id)}/compare`, { base: run.speed?.base && segment(run.speed.base) });
