// Keeps a page current: fetches the server's own drawing of it, and swaps in the data-live parts that changed.
// `url` is a function. With `stream`, the server then sends each new drawing by itself, and asking again is only the fallback.
function labpodKeepCurrent(url, everyMs, { request = {}, stream = false, onFresh = () => {}, onLost = () => {} } = {}) {
  let running = false;
  let stopped = false;
  let asking = null;
  let isPressed = false;
  const postponed = [];
  const drawn = new Map();
  // The data-steady list that the pointer is on, and the latest drawing, which it gets whole once the pointer has left.
  let held = null;
  let latest = null;

  function showLocalTimes() {
    for (const time of document.querySelectorAll("time")) {
      const text = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
      if (time.textContent !== text) time.textContent = text;
    }
  }

  // Someone at the keyboard stays on the control that they were on, if it is still there. So does a choice.
  function keepingFocus(part, html) {
    const identity = (each) => ["name", "value", "href", "formaction"].map((key) => each.getAttribute(key)).join("\n");
    const controls = (wanted) => [...part.querySelectorAll("a, button, [type=radio]")].filter((each) => identity(each) === wanted);
    const focused = part.contains(document.activeElement) && identity(document.activeElement);
    const index = focused ? controls(focused).indexOf(document.activeElement) : -1;
    const ticked = [...part.querySelectorAll("[type=radio]:checked")].map(identity);
    part.innerHTML = html;
    for (const radio of ticked.flatMap(controls)) radio.checked = true;
    if (focused) controls(focused)[index]?.focus({ preventScroll: true });
  }

  // No row comes, goes or moves under the pointer, so that a click never meets another row's button.
  function redrawRows(part) {
    drawn.set(part.id, "");
    const fresh = new Map([...part.querySelectorAll("[data-row]")].map((row) => [row.dataset.row, row.innerHTML]));
    for (const row of held.querySelectorAll("[data-row]")) {
      if (fresh.has(row.dataset.row) && row.drawn !== fresh.get(row.dataset.row)) keepingFocus(row, (row.drawn = fresh.get(row.dataset.row)));
    }
  }

  function hold(list) {
    if (list === held) return;
    held = list;
    const boxes = [...document.querySelectorAll("[data-live], [data-row]")];
    const heights = boxes.map((box) => (held ? `${box.getBoundingClientRect().height}px` : ""));
    boxes.forEach((box, index) => Object.assign(box.style, { height: heights[index], overflow: held ? "clip" : "" }));
    if (!held && latest) swapIn(latest);
  }

  function swapIn(text) {
    // A part that was replaced between a press and its release would swallow the click.
    if (isPressed) return void postponed.push(text);
    const parts = new DOMParser().parseFromString(text, "text/html").querySelectorAll("[data-live]");
    // A lapsed login answers with the Hub's login page.
    if (!parts.length) throw new Error("Not our page");
    latest = text;
    for (const part of parts) {
      const shown = document.getElementById(part.id);
      const html = part.innerHTML;
      if (shown && shown === held) {
        redrawRows(part);
        continue;
      }
      // Leaving an unchanged part alone keeps selected text.
      if (shown && (drawn.get(part.id) ?? shown.innerHTML) !== html) keepingFocus(shown, html);
      drawn.set(part.id, html);
    }
    showLocalTimes();
    onFresh();
  }

  async function ask(streaming) {
    const headers = { ...request.headers, Accept: streaming ? "text/event-stream" : "text/html" };
    const send = (signal) => fetch(url(), { cache: "no-store", signal, ...request, headers });
    const text = await labpodReadEvents((asking = new AbortController()), send, swapIn);
    if (text !== undefined) swapIn(text);
  }

  async function run() {
    if (running) return;
    running = true;
    for (let streaming = false; !stopped && !document.hidden; ) {
      const wasStreaming = streaming;
      try {
        await ask(streaming);
        streaming = stream;
      } catch {
        streaming = false;
        if (!stopped && !document.hidden) onLost();
      }
      if (wasStreaming || !streaming) await new Promise((resolve) => setTimeout(resolve, everyMs));
    }
    running = false;
  }

  function release() {
    isPressed = false;
    postponed.splice(0).forEach(swapIn);
  }
  document.addEventListener("pointerdown", ({ target, button }) => {
    isPressed = button === 0 && Boolean(target.closest("[data-live] :is(a, button, label, [type=radio])"));
  });
  document.addEventListener("pointerover", ({ target }) => hold(target.closest("[data-row]")?.closest("[data-steady]") ?? null));
  document.documentElement.addEventListener("pointerleave", () => hold(null));
  for (const name of ["pointerup", "pointercancel"]) document.addEventListener(name, () => setTimeout(release));

  // A browser has only six connections to a host, so a hidden tab gives its own back.
  document.addEventListener("visibilitychange", () => (document.hidden ? asking?.abort() : run()));
  window.addEventListener("pageshow", () => {
    showLocalTimes();
    stopped = false;
    run();
  });
  const refresh = () => {
    asking?.abort();
    ask(false).catch(onLost);
  };
  return { stop: () => (stopped = true), refresh };
}
