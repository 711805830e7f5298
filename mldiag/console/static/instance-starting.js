// "View TensorBoard" stays a plain link. While the browser follows it, this says what is starting.
const dialog = document.getElementById("starting");

addEventListener("click", (event) => {
  const elsewhere = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
  if (!elsewhere && event.target.closest?.("[data-view-tensorboard]")) dialog.showModal();
});
for (const leaving of ["cancel", "submit"]) dialog.addEventListener(leaving, () => window.stop());
addEventListener("pagehide", () => dialog.close()); // the Back button may bring this very page back
