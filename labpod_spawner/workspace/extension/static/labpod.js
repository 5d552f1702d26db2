// A prebuilt JupyterLab 4 extension. JupyterLab needs only `init` and `get` of it, so there is nothing to build.
(() => {
  const POLL_MS = 2000;
  const HIDDEN_POLL_MS = 30000;
  const FIRST_ANSWER_MS = 8000;
  const SILENCE_MS = 45000;
  const INPUT_EVERY_MS = 20000;
  const REFUSAL_IS_NEWS_S = 30;
  const MOMENT = /\d{4}-\d\d-\d\dT\d\d:\d\d[+-]\d\d:\d\d/g;
  let shared;

  const inLocalTime = (text) =>
    text.replace(MOMENT, (moment) => new Date(moment).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }));

  async function take(name) {
    const [module] = Object.values(shared[name]);
    return (await module.get())();
  }

  async function plugin() {
    const names = ["@jupyterlab/statusbar", "@jupyterlab/apputils", "@jupyterlab/coreutils", "@lumino/widgets"];
    const [{ IStatusBar }, { Notification }, { PageConfig }, { Widget }] = await Promise.all(names.map(take));
    const option = (name) => PageConfig.getOption(name);

    function activate(app, statusBar) {
      const service = option("hubHost") + option("hubPrefix").replace(/hub\/$/, "services/labpod/");
      const owner = option("hubServerUser") || option("hubUser");
      const path = [owner, option("hubServerName")].filter(Boolean).map(encodeURIComponent).join("/");
      const page = `${service}workspaces/${path}`;

      async function ask(method, route, headers = {}, signal) {
        headers.Authorization = `token ${PageConfig.getToken()}`;
        const response = await fetch(`${service}api/${route}/${path}`, { method, headers, signal, credentials: "omit" });
        if (!response.ok) throw new Error((await response.json()).message);
        return response;
      }
      const call = async (method, route) => (await ask(method, route)).json();

      const link = Object.assign(document.createElement("a"), { id: "labpod-vram", href: page, target: "_blank" });
      link.className = "jp-StatusBar-TextItem";
      statusBar?.registerStatusItem("labpod", { item: new Widget({ node: link }), align: "right" });
      const others = Object.assign(link.cloneNode(), { id: "labpod-resources" });
      statusBar?.registerStatusItem("labpod-resources", { item: new Widget({ node: others }), align: "right" });

      // JupyterLab closes a notice at a click on its action, unless the default is prevented. This one stays until
      // the service no longer gives it.
      const post = (route) => (event) => {
        event.preventDefault();
        call("POST", route).then(show, (error) => Notification.error(error.message, { autoClose: false }));
      };
      const details = (label) => ({ label, callback: () => window.open(page, "_blank") });
      const actions = {
        idle: { label: "I still need it", callback: post("keep") },
        lease: { label: "Renew", callback: post("renew") },
        ready: details("Switch"),
        refused: details("What to do"),
      };
      // By kind, and by time if it has one. One that its reader has closed stays closed for as long as it applies.
      const shown = new Map();

      function show(workspace) {
        const mb = (amount) => (amount === null ? "unknown" : amount.toLocaleString("en"));
        link.textContent = workspace.devices.length
          ? `VRAM ${mb(workspace.vram_used_mb)} / ${mb(workspace.vram_limit_mb)} MB`
          : workspace.queue_position
            ? `GPU queue: number ${workspace.queue_position}`
            : "";
        const gb = (amount) => (amount / 1024).toFixed(1);
        const figure = (name, used, limit, unit, format) =>
          used == null ? [] : [`${name} ${format(used)}${limit ? ` / ${format(limit)}` : ""}${unit}`];
        others.textContent = [
          ...figure("RAM", workspace.memory_used_mb, workspace.memory_limit_mb, " GB", gb),
          ...figure("CPU", workspace.cpus_used, workspace.cpu_limit, "", (cpus) => cpus.toFixed(1)),
          ...figure("Home", workspace.home_used_mb, workspace.home_limit_mb, " GB", gb),
        ].join(" | ");
        const notices = new Map(workspace.notices.map(({ kind, text }) => [kind + (text.match(MOMENT) ?? ""), text]));
        const refusal = workspace.last_refusal;
        if (refusal?.age_s < REFUSAL_IS_NEWS_S) {
          notices.set("refused", `Out of GPU memory: asked for ${mb(refusal.asked_mb)} MB with ${mb(refusal.left_mb)} MB left.`);
        }
        if (workspace.message) notices.set("event", workspace.message);
        for (const [kind, id] of shown) {
          if (notices.has(kind)) continue;
          Notification.dismiss(id);
          shown.delete(kind);
        }
        for (const [kind, text] of notices) {
          const message = inLocalTime(text);
          if (shown.has(kind)) Notification.update({ id: shown.get(kind), message });
          else shown.set(kind, Notification.warning(message, { autoClose: false, actions: [actions[kind] ?? details("Details")] }));
        }
      }

      // The service sends each change for some minutes, and is then asked again.
      async function follow() {
        const asking = new AbortController();
        const hang = () => asking.abort();
        let timer = setTimeout(hang, FIRST_ANSWER_MS);
        try {
          const response = await ask("GET", "workspaces", { Accept: "text/event-stream" }, asking.signal);
          const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
          for (let rest = "", chunk; !document.hidden && !(chunk = await reader.read()).done; ) {
            clearTimeout(timer);
            timer = setTimeout(hang, SILENCE_MS);
            const events = (rest + chunk.value).split("\n\n");
            rest = events.pop();
            for (const event of events) show(JSON.parse(event.slice("data: ".length)));
          }
        } finally {
          clearTimeout(timer);
          hang();
        }
      }

      // A hidden tab holds no connection. It asks now and then, so that a notice is there for its reader.
      let askedAt = -Infinity;
      async function poll() {
        if (!document.hidden || performance.now() - askedAt > HIDDEN_POLL_MS) {
          askedAt = performance.now();
          const once = () => call("GET", "workspaces").then(show, () => (link.textContent = ""));
          await (document.hidden ? once() : follow().catch(once));
        }
        setTimeout(poll, POLL_MS);
      }

      // Typing and clicking are use, even with no kernel running. A tab that is merely open is not.
      let toldAt = -Infinity;
      function onInput() {
        if (performance.now() - toldAt < INPUT_EVERY_MS) return;
        toldAt = performance.now();
        call("POST", "keep").catch(() => {});
      }
      for (const event of ["keydown", "pointerdown", "wheel"]) {
        document.addEventListener(event, onInput, { capture: true, passive: true });
      }
      app.restored.then(poll);
    }

    return { id: "labpod:status", autoStart: true, optional: [IStatusBar], activate };
  }

  (window._JUPYTERLAB ??= {}).labpod = {
    init: (scope) => (shared = scope),
    get: async () => {
      const made = await plugin();
      return () => ({ __esModule: true, default: made });
    },
  };
})();
