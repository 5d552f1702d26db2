// Display only: every rule is on the server, and the form works without this.
(() => {
  const root = document.getElementById("labpod-form");
  const form = root.closest("form");
  const advanced = root.querySelector("#labpod-advanced");
  const all = (selector) => root.querySelectorAll(selector);

  function tickMode(mode) {
    for (const radio of all("[name=gpu_mode]")) radio.checked = radio.value === mode;
    if (mode) for (const radio of all("[name=size]")) radio.checked = false;
  }

  let lastSize = root.querySelector("[name=size]:checked") ?? root.querySelector("[name=size]");
  root.addEventListener("input", ({ target }) => {
    const mode = target.closest("[data-mode]")?.dataset.mode;
    if (target.name === "size") lastSize = target;
    if (target.name === "size" || mode === "") {
      lastSize.checked = true;
      tickMode("");
    } else if (mode) {
      tickMode(mode);
    }
  });
  // A slice that is already ticked fires no input event.
  root.addEventListener("click", ({ target }) => target.name === "mig_profile" && tickMode("mig"));

  // After Back, a browser restores each group of inputs by itself, and the Hub's button is still a spinner.
  function showOneChoice() {
    const mode = root.querySelector("[name=gpu_mode]:checked")?.value;
    lastSize = root.querySelector("[name=size]:checked") ?? lastSize;
    if (!mode && lastSize) lastSize.checked = true;
    tickMode(mode ?? "");
    if (mode && advanced) advanced.open = true;
    form.querySelector(".feedback-container > button")?.classList.remove("hidden");
    form.querySelector(".feedback-widget")?.classList.add("hidden");
  }
  window.addEventListener("pageshow", () => setTimeout(showOneChoice));

  const model = root.querySelector("select[name=gpu_model]");
  const wasDrawnBlind = Boolean(root.querySelector("#labpod-driver-down"));
  const live = labpodKeepCurrent(() => `${root.dataset.freshUrl}?gpu_model=${encodeURIComponent(model?.value ?? "")}`, 2000, {
    request: { redirect: "error", headers: { "X-XSRFToken": window.jhdata.xsrf_token } },
    // Without its query, which may hold options, this page's own address draws the form and starts nothing.
    onFresh: () => wasDrawnBlind && root.querySelector("#labpod-driver-up") && location.replace(location.pathname),
  });
  model?.addEventListener("change", live.refresh);
  form.addEventListener("submit", live.stop);
  root.querySelector(".is-invalid")?.focus();
})();
