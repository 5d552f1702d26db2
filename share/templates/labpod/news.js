// Raises the browser's notifications for a user's news, once they have turned that on in this browser. `ask` fetches
// the news. JupyterLab's item gets a copy of this file, from jupyter_files.py.
function labpodRaiseNews(user, jobsPath, ask) {
  const EVERY_MS = 15000;
  const MOST_TOLD = 1000;
  const key = `labpod-news-${user}`;

  function raise({ id, title, parts, path }) {
    const local = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    // If two tabs raise it in the same instant, the tag makes them one.
    const shown = new Notification(title, { tag: id, body: parts.map((part) => (part.time ? local(part.time) : part)).join("") });
    shown.onclick = () => window.open(path, "_blank");
  }

  // notifications.js sets the key to turn them on. It has what any tab has raised.
  async function look() {
    if (!localStorage.getItem(key)) return;
    const { news } = await (await ask(AbortSignal.timeout(EVERY_MS))).json();
    const told = JSON.parse(localStorage.getItem(key));
    if (!told) return;
    const fresh = news.filter(({ id }) => !told.includes(id));
    localStorage.setItem(key, JSON.stringify([...told, ...fresh.map(({ id }) => id)].slice(-MOST_TOLD)));
    for (const kind of new Set(fresh.map((each) => each.kind))) {
      const some = fresh.filter((each) => each.kind === kind);
      const title = `${some.length} ${kind === "job" ? "jobs ended" : "notices"}`;
      if (some.length <= 3) some.forEach(raise);
      else raise({ id: some[0].id, title, parts: some.slice(-3).map((each) => `${each.title}\n`), path: jobsPath });
    }
  }

  // A hidden tab holds no connection, so it asks. What a failed look missed is in the next one.
  const lookQuietly = () => look().catch(() => {});
  setInterval(lookQuietly, EVERY_MS);
  lookQuietly();
}

// On the Hub's home page and the service's pages. In this mode a request can follow the redirects of a login.
function labpodRaiseNewsOnPage(service, user) {
  const url = `${service}api/notifications/${encodeURIComponent(user)}/news`;
  labpodRaiseNews(user, `${service}jobs`, (signal) => fetch(url, { mode: "no-cors", signal }));
}
