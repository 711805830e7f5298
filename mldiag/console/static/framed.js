// Keeps a page that Airflow serves in step with Airflow, and with the page around its frame.
import "./task-state.js";

const frame = window.frameElement;

if (document.documentElement.dataset.tab && !frame.ownerDocument.getElementById("mldiag-tabs")) {
  const script = { id: "mldiag-tabs", type: "module", src: new URL("airflow-tabs.js", import.meta.url) };
  frame.ownerDocument.head.append(Object.assign(frame.ownerDocument.createElement("script"), script));
}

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
