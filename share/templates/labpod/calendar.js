// Display only: the days of the browser's own time zone above the bars, and the fields for the chosen kind of booking.
(() => {
  const WEEK_MS = 7 * 86400000;
  const days = document.getElementById("labpod-days");
  if (!days) return;

  function drawDays() {
    days.replaceChildren();
    for (const day = new Date(new Date().setHours(24, 0, 0, 0)); day - Date.now() < 0.93 * WEEK_MS; day.setDate(day.getDate() + 1)) {
      const label = Object.assign(document.createElement("span"), { textContent: day.toLocaleDateString([], { weekday: "short" }) });
      label.style.left = `${(100 * (day - Date.now())) / WEEK_MS}%`;
      days.append(label);
    }
  }
  drawDays();
  setInterval(drawDays, 60000);

  const form = document.getElementById("labpod-booking");
  if (!form) return;
  function showFields() {
    const kind = form.options.value || "maintenance";
    for (const field of form.querySelectorAll("[data-only]")) field.hidden = !field.dataset.only.split(" ").includes(kind);
  }
  form.options.addEventListener("change", showFields);
  window.addEventListener("pageshow", () => setTimeout(showFields));
  showFields();
})();
