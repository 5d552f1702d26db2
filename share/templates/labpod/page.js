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

// The page logs in again by itself after a restart of the service, and then has a new token.
document.addEventListener("submit", ({ target }) => {
  if (!target.id.startsWith("labpod-")) return;
  target._xsrf.value = document.cookie.match(/(?:^|; )_xsrf=([^;]+)/)?.[1] ?? target._xsrf.value;
});
