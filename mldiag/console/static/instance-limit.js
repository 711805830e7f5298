// Deletes the chosen instance, and follows the link again.
import { send } from "./api.js";
import { showProblem } from "./dom.js";

const form = document.getElementById("notice");
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = form.querySelector("[type=submit]");
  button.disabled = true;
  try {
    await send("DELETE", `instances/${new FormData(form).get("instance")}`);
  } catch (error) {
    if (error.status !== 404) {
      button.disabled = false;
      return showProblem(form.querySelector(".alert"), error);
    }
  }
  button.textContent = "Starting TensorBoard…";
  location.reload();
});
