// Builds elements without parsing HTML, so that users' text stays text.

// Attributes that are null, undefined or false are left out. One named on… is a listener.
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if ((value ?? false) !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => (child ?? false) !== false));
  return element;
}

// Returns one of mldiag's sentences as nodes, with what it has between backticks as code.
export const prose = (text) => text.split(/`([^`\n]+)`/).map((part, at) => (at % 2 ? el("code", {}, part) : part));

// A job that succeeded with a loss that is not finite must not look like the other successes.
export function stateBadge(name, hasDiverged = false) {
  const warns = hasDiverged && name === "succeeded";
  return el("span", { class: `state ${name}${warns ? " diverged" : ""}`, title: warns && "Its loss ended as NaN or infinity." }, name);
}

// Shows an error in a box of class "alert", or hides the box.
export function showProblem(box, error) {
  box.hidden = !error;
  box.replaceChildren(...prose(error?.message ?? ""));
}

// On a run's tab: {run, attempt, interval, running, mayEdit}, as of the page's last refresh.
export function thisRun() {
  const { run, attempt, interval, running, mayEdit } = document.getElementById("heading").dataset;
  return { run, attempt, interval: Number(interval), running: running !== undefined, mayEdit: mayEdit !== undefined };
}
