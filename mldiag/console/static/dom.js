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

export const stateBadge = (name) => el("span", { class: `state ${name}` }, name);

// Shows an error in a box of class "alert", or hides the box.
export function showProblem(box, error) {
  box.hidden = !error;
  box.textContent = error?.message ?? "";
}

// On a run's tab: {run, attempt, interval, running, mayEdit}, as of the page's last refresh.
export function thisRun() {
  const { run, attempt, interval, running, mayEdit } = document.getElementById("heading").dataset;
  return { run, attempt, interval: Number(interval), running: running !== undefined, mayEdit: mayEdit !== undefined };
}

// The API sends "NaN", "Infinity" and "-Infinity" as text.
export function formatNumber(given) {
  const value = Number(given);
  if (!Number.isFinite(value) || (Number.isInteger(value) && Math.abs(value) < 1e9)) return String(value);
  const rounded = Number(value.toPrecision(5));
  return Math.abs(value) >= 1e9 || Math.abs(value) < 1e-4 ? rounded.toExponential() : String(rounded);
}

export function formatDuration(given) {
  const seconds = Math.max(0, Math.round(given));
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  if (hours) return `${hours} h ${minutes} min`;
  return minutes ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

export const formatTime = (seconds) =>
  new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
