// Talks to the JSON API, wherever the console is mounted.
export const root = new URL("../", import.meta.url);
export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

// Matches url_segment in mldiag/model/links.py.
export const segment = (text) =>
  encodeURIComponent(text.toWellFormed?.() ?? text)
    .replace(/[~.!'()*]/g, (mark) => `%${mark.charCodeAt(0).toString(16).toUpperCase()}`)
    .replaceAll("%", "~");

export function fromSegment(given) {
  try {
    return decodeURIComponent(given.replaceAll("~", "%"));
  } catch {
    return given; // the API will say that there is no such run
  }
}

// A list repeats its key. Null, undefined and empty text are left out.
export function address(path, query = {}) {
  const url = new URL(path, root);
  for (const [key, values] of Object.entries(query)) {
    for (const value of [values].flat()) if ((value ?? "") !== "") url.searchParams.append(key, value);
  }
  return url;
}

export class Problem extends Error {
  constructor(status, body) {
    super(body?.message ?? (status ? `The console answered with status ${status}.` : "The console does not answer."));
    Object.assign(this, { status, body });
  }
}

async function ask(url, options) {
  for (;;) {
    const answer = await fetch(url, options).catch((error) => {
      throw error.name === "AbortError" ? error : new Problem(0);
    });
    const body = await answer.json().catch(() => null);
    options.signal?.throwIfAborted();
    if (answer.ok) return body;
    if (![429, 503].includes(answer.status) || !body?.title) throw new Problem(answer.status, body);
    await pause(1); // the console is busy or still working, and the same request collects the result
  }
}

export const get = (path, query, signal) => ask(address(`api/v1/${path}`, query), { signal });

export const send = (method, path, body = {}, signal) =>
  ask(address(`api/v1/${path}`), {
    method,
    signal,
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });

// Calls `look` every so often while the page is visible, until it returns false.
export async function poll(seconds, look) {
  for (;;) {
    await pause(seconds);
    if (document.hidden) continue;
    try {
      const more = await look();
      document.getElementById("offline").hidden = true;
      if (more === false) return;
    } catch (error) {
      if (error.name !== "AbortError") document.getElementById("offline").hidden = false;
    }
  }
}
