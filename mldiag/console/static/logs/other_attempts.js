// Says which of the run's other attempts match a search, with links to them.
import { address, get } from "../api.js";
import { el } from "../dom.js";

const box = document.getElementById("log-others");
let asked, stop;

function sentence(opening, attempts) {
  const links = attempts.toReversed().map(({ url, title }, at) => [at > 0 && ", ", el("a", { href: address(url) }, title)]);
  return attempts.length ? [el("span", {}, `${opening} `, links, ". ")] : [];
}

// `query` is the filter with this attempt, or null if nothing is being searched for.
export async function searchOtherAttempts(path, query) {
  if (JSON.stringify(query) === asked) return;
  asked = JSON.stringify(query);
  stop?.abort();
  box.hidden = true;
  if (!query || document.querySelectorAll("#attempts a").length < 2) return;
  stop = new AbortController();
  try {
    const { attempts } = await get(`${path}/other-attempts`, query, stop.signal);
    box.replaceChildren(
      ...sentence("There are matches in", attempts.filter((each) => each.matches)),
      ...sentence("Not searched in full:", attempts.filter((each) => each.matches === null)),
    );
  } catch (error) {
    if (error.name === "AbortError" || error.status < 500 && error.status) return; // the log shows a wrong filter's error
    box.replaceChildren("The other attempts could not be searched.");
  }
  box.hidden = !box.hasChildNodes();
}
