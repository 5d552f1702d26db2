// On the Hub's "starting" page: makes Stop cancel this server's start, and gives a failed start its ways on.
function labpodFollowStart(progressUrl) {
  const byId = (id) => document.getElementById(id);
  const [stop, message, bar] = ["stop-server-btn", "progress-message", "progress-bar"].map(byId);
  let cancelling = false;

  // The Hub's own handler stops the default server, whichever is starting. So the click never reaches it.
  async function cancel(event) {
    if (event.target !== stop) return;
    event.stopPropagation();
    cancelling = stop.disabled = true;
    stop.textContent = "Stopping...";
    const headers = { "X-XSRFToken": window.jhdata.xsrf_token };
    const answer = await fetch(progressUrl.replace(/\/progress(\?.*)?$/, ""), { method: "DELETE", headers }).catch(() => null);
    if (answer?.ok || answer?.status === 404) return location.assign(`${window.jhdata.base_url}home`);
    cancelling = stop.disabled = false;
    stop.textContent = "Stop Server";
    const said = (await answer?.json().catch(() => null))?.message ?? "The Hub did not answer.";
    Object.assign(byId("stop-server-status"), { textContent: `It was not stopped. ${said}`, style: "" });
  }
  stop?.parentElement.addEventListener("click", cancel, { capture: true });

  function follow() {
    // A request that turned out not to fit is saved, and its own page says so.
    const saved = message.querySelector("[data-labpod-saved]");
    if (saved) return location.replace(saved.href);
    if (cancelling || !bar.classList.contains("bg-danger") || !byId("labpod-failed").hidden) return;
    byId("labpod-failed").hidden = false;
    byId("labpod-starting").hidden = true;
    stop?.remove();
    message.after(byId("labpod-ways-on").content);
    if (message.querySelector("[data-labpod-refused]")) byId("labpod-again").remove();
  }
  const observer = new MutationObserver(follow);
  observer.observe(message, { childList: true });
  observer.observe(bar, { attributeFilter: ["class"] });
}
