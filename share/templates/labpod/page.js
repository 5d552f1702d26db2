// Returns the function that takes someone who has waited on their workspace's page into it, once it runs.
function labpodOpenAfterWaiting() {
  let hasWaited = false;
  function look() {
    const { state, waits, open } = document.getElementById("labpod-own")?.dataset ?? {};
    if (state === "running" && hasWaited && !waits) location.assign(open);
    if (["running", "stopped"].includes(state)) hasWaited = false;
    else hasWaited ||= Boolean(waits);
  }
  look();
  return look;
}

// The second click of a double click may come after the next page has loaded, and would press whatever is there.
document.addEventListener("click", (event) => event.detail > 1 && event.target.closest("button[form]") && event.preventDefault());

// The page logs in again by itself after a restart of the service, and then has a new token.
document.addEventListener("submit", ({ target }) => {
  if (!target.id.startsWith("labpod-")) return;
  target._xsrf.value = document.cookie.match(/(?:^|; )_xsrf=([^;]+)/)?.[1] ?? target._xsrf.value;
});

// Before a button stops a workspace or runs a notebook again, this browser's JupyterLab tabs save their edits. Each
// lists what is unsaved in localStorage: see watchEdits in labpod.js. A tab that is frozen or gone never answers.
(() => {
  const PATIENCE_MS = 10000;
  let isSaving = false;

  // Returns the unsaved paths that the button puts at stake, by the key of their tab.
  function unsavedFor({ name, value, dataset }) {
    const [user, server = ""] = value.split("/").map(decodeURIComponent);
    const atStake = (tab, path) =>
      dataset.notebook ? path.split("/").pop() === dataset.notebook : ["switch", "rechoose", "stop"].includes(name) && tab.server === server;
    return Object.entries(localStorage)
      .filter(([key]) => key.startsWith("labpod-unsaved-"))
      .map(([key, text]) => [key, JSON.parse(text)])
      .map(([key, tab]) => [key, tab.paths.filter((path) => tab.user === user && atStake(tab, path))])
      .filter(([, paths]) => paths.length);
  }

  async function saveFirst(event) {
    const { submitter, target: form } = event;
    if (!submitter || submitter.hidden || !form.id.startsWith("labpod-") || !(isSaving || unsavedFor(submitter).length)) return;
    event.preventDefault();
    event.stopImmediatePropagation();
    if (isSaving) return;
    isSaving = true;
    // The page may be drawn again meanwhile, without this button.
    const button = Object.assign(submitter.cloneNode(), { hidden: true });
    const label = submitter.textContent;
    submitter.textContent = "Saving your edits";
    localStorage.setItem("labpod-save", JSON.stringify({ at: Date.now(), ...Object.fromEntries(unsavedFor(button)) }));
    const until = performance.now() + PATIENCE_MS;
    while (unsavedFor(button).length && performance.now() < until) await new Promise((done) => setTimeout(done, 100));
    isSaving = false;
    submitter.textContent = label;
    const left = unsavedFor(button);
    const names = [...new Set(left.flatMap(([, paths]) => paths))].join(", ");
    if (left.length && !confirm(`JupyterLab has not saved your edits to ${names}. Look at its tab first. Go on without them?`)) return;
    if (!button.dataset.notebook) for (const [key] of left) localStorage.removeItem(key);
    form.append(button);
    form.requestSubmit(button);
  }

  addEventListener("submit", saveFirst, { capture: true });
})();

for (const field of document.querySelectorAll("#labpod-timezone")) field.value ||= Intl.DateTimeFormat().resolvedOptions().timeZone;
