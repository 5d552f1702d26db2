// Display only: every rule is on the server, and the form works without this.
(() => {
  const root = document.getElementById("labpod-form");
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

  // Without its query, which may hold options, this page's own address draws the form and starts nothing.
  const live = labpodKeepCurrent(location.pathname, 2000, {
    request: { redirect: "error", headers: { "X-XSRFToken": window.jhdata.xsrf_token } },
  });
  root.closest("form").addEventListener("submit", live.stop);
})();
