// Keeps a page that is inside Airflow's frame in step with the page around it.
const frame = window.frameElement;

if (frame) {
  // Airflow copies the frame's address into its own only when the frame loads, but views change without a load.
  let told = location.href;
  setInterval(() => {
    if (told !== location.href) frame.dispatchEvent(new Event("load"));
    told = location.href;
  }, 300);

  // The frame may not navigate the tab, but a link in Airflow's own page may.
  addEventListener("click", (event) => {
    const link = event.target.closest?.("a[target=_top]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    Object.assign(frame.ownerDocument.createElement("a"), { href: link.href }).click();
  });
}
