// Sets data-theme before the first paint: the embedding page's, else the user's choice, else the system's.
// A change sends "themechange" to the document. Inside Airflow, it also sets data-time-zone and data-tab.
"use strict";
{
  const KEY = "mldiag-theme";
  const system = matchMedia("(prefers-color-scheme: dark)");
  const page = document.documentElement;
  const attempt = (action) => {
    try {
      return action();
    } catch {
      return null; // storage is switched off, or the parent is another site's
    }
  };
  const outer = parent === window ? null : attempt(() => parent.document.documentElement);
  let chosen = attempt(() => localStorage.getItem(KEY));

  const apply = () => {
    const inherited = ["dark", "light"].find((name) => outer?.classList.contains(name));
    page.dataset.theme = inherited ?? chosen ?? (system.matches ? "dark" : "light");
    document.dispatchEvent(new Event("themechange"));
  };
  apply();
  system.addEventListener("change", apply);
  if (outer) new MutationObserver(apply).observe(outer, { attributeFilter: ["class"] });
  addEventListener("click", (event) => {
    if (event.target.id !== "theme") return;
    chosen = page.dataset.theme === "dark" ? "light" : "dark";
    attempt(() => localStorage.setItem(KEY, chosen));
    apply();
  });

  const tab = attempt(() => new URL(frameElement.src).pathname.match(/\/(task|dag-run|dag)$/)[1]);
  if (tab) page.dataset.tab = tab;

  // Airflow keeps the user's choice in the storage that its console shares, and takes an unknown zone for UTC.
  const zone = attempt(() => JSON.parse(localStorage.getItem("timezone")));
  if (zone) page.dataset.timeZone = attempt(() => new Intl.DateTimeFormat([], { timeZone: zone }) && zone) ?? "UTC";
  // Times are also drawn on canvases, so the whole page is made again.
  addEventListener("storage", (event) => outer && event.key === "timezone" && location.reload());
}
