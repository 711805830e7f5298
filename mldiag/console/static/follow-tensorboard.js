// Presses TensorBoard's reload button while the run goes on. Its own timer is off by default, is no
// quicker than 30 s, and would keep the viewer of a finished run from ever being idle.
"use strict";

(async () => {
  const banner = document.createElement("div");
  banner.setAttribute("role", "alert");
  banner.style.cssText = "position:fixed;inset:auto 0 0;z-index:9999;padding:10px;background:#bd2a33;color:#fff";
  // TensorBoard reads the last points a moment after the mirror has them.
  for (let roundsLeft = 2; roundsLeft > 0; ) {
    await new Promise((resolve) => setTimeout(resolve, 4000));
    if (document.hidden) continue;
    const answer = await fetch("data/runs").catch(() => null);
    const [state, problem] = answer?.headers.get("x-mldiag-mirror")?.split(" ") ?? ["failing"];
    if (state === "stopped") {
      banner.textContent = `TensorBoard is no longer running. ${decodeURIComponent(problem)}`;
      return document.body.append(banner);
    }
    if (state === "failing") {
      banner.textContent = `No new data is arriving. ${decodeURIComponent(problem ?? "The console does not answer.")}`;
      document.body.append(banner);
      continue;
    }
    banner.remove();
    roundsLeft = state === "live" ? 2 : roundsLeft - 1;
    // Reloading would reset the view of a trace.
    if (!location.hash.startsWith("#profile")) document.querySelector("app-header-reload button")?.click();
  }
})();
