// The view of the runs table. Its state is kept only in the URL.
const LISTS = ["state", "pipeline", "task", "tag", "where", "column", "hide", "show", "open"];
const SINGLES = ["search", "group", "parent", "sort", "by", "best", "goal"];
export const NO_FILTERS = { search: "", state: [], pipeline: [], task: [], tag: [], where: [], group: "", parent: "" };

export function currentView() {
  const query = new URLSearchParams(location.search);
  return {
    ...Object.fromEntries(LISTS.map((key) => [key, query.getAll(key).filter(Boolean)])),
    ...Object.fromEntries(SINGLES.map((key) => [key, query.get(key) ?? ""])),
    deleted: /^(1|true)$/i.test(query.get("deleted")) ? "1" : "",
    page: Math.max(1, Math.floor(query.get("page")) || 1),
  };
}

// Any change leads to the first page, unless it names another.
export function addressWith(changes) {
  const view = { ...currentView(), page: 1, ...changes };
  const url = new URL(location.pathname, location.href);
  for (const [key, values] of Object.entries({ ...view, page: view.page > 1 ? view.page : "" })) {
    for (const value of [values].flat()) if (value !== "") url.searchParams.append(key, value);
  }
  return url;
}

export const filtersOf = (view) => Object.fromEntries([...Object.keys(NO_FILTERS), "deleted"].map((key) => [key, view[key]]));
export const isFiltered = (view) => Object.keys(NO_FILTERS).some((key) => view[key].length);
export const toggled = (list, item) => (list.includes(item) ? list.filter((each) => each !== item) : [...list, item]);

// "config.optimizer.lr" is ["config", "optimizer.lr"].
export const splitField = (field) => /^(metric|config)\.(.*)$/s.exec(field)?.slice(1) ?? ["", field];

export function valueIn(run, field) {
  const [kind, name] = splitField(field);
  const values = kind === "metric" ? run.last_metrics : run.config;
  return Object.hasOwn(values, name) ? values[name] : undefined;
}
