// Keeps a page current: fetches the server's own drawing of it, and swaps in the data-live parts that changed.
function labpodKeepCurrent(url, everyMs, { request = {}, onFresh = () => {}, onLost = () => {} } = {}) {
  let timer = null;
  let stopped = false;
  const drawn = new Map();

  function swapIn(fresh) {
    for (const part of fresh.querySelectorAll("[data-live]")) {
      const shown = document.getElementById(part.id);
      const html = part.innerHTML;
      // Leaving an unchanged part alone keeps focus and selected text.
      if (shown && (drawn.get(part.id) ?? shown.innerHTML) !== html) shown.innerHTML = html;
      drawn.set(part.id, html);
    }
  }

  async function refresh() {
    timer = null;
    if (stopped || document.hidden) return;
    timer = "fetching";
    try {
      const response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(15000), ...request });
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
      // A lapsed login answers with the Hub's login page.
      if (!response.ok || !fresh.querySelector("[data-live]")) throw new Error(response.statusText);
      swapIn(fresh);
      onFresh(fresh);
    } catch {
      onLost();
    }
    timer = setTimeout(refresh, everyMs);
  }

  function resume() {
    if (timer === null) refresh();
  }

  document.addEventListener("visibilitychange", resume);
  window.addEventListener("pageshow", () => {
    stopped = false;
    resume();
  });
  return { stop: () => (stopped = true) };
}
