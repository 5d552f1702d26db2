// A prebuilt extension of JupyterLab 4 and Notebook 7. They need only `init` and `get` of it, so there is nothing to build.
(() => {
  const POLL_MS = 2000;
  const HIDDEN_POLL_MS = 30000;
  const INPUT_EVERY_MS = 20000;
  const REFUSAL_IS_NEWS_S = 30;
  // PyTorch's error on a full MIG slice, as in scheduling/outcomes.py.
  const FULL_SLICE = "NVML_SUCCESS == r INTERNAL ASSERT FAILED";
  let shared;

  const inLocalTime = (parts) =>
    parts.map((part) => (part.time ? new Date(part.time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }) : part)).join("");
  const at = (time) => new Date(time).toLocaleString([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

  // The service would read a bare number as seconds, as it must for programs, and Slurm as minutes.
  function withUnit(typed) {
    const limit = typed.normalize("NFKC").trim();
    if (/\d/.test(limit) && !/\p{L}|\d[-:]\d/u.test(limit)) throw new Error(`Give the time limit a unit, such as ${limit} min or ${limit} h.`);
    return limit;
  }

  async function take(name) {
    const [module] = Object.values(shared[name]);
    return (await module.get())();
  }

  // Edits that are not saved exist only in this tab. It lists them in localStorage, where the service's pages ask for
  // them to be saved before a button restarts the workspace: see page.js. Returns the function that saves them.
  function watchEdits(shell, user, server) {
    const key = `labpod-unsaved-${Math.random()}`;
    const contexts = new Set();
    const unsaved = () => [...contexts].filter((context) => !context.isDisposed && context.model.dirty);
    function list() {
      const paths = unsaved().map((context) => context.path);
      if (paths.length) localStorage.setItem(key, JSON.stringify({ user, server, paths }));
      else localStorage.removeItem(key);
    }
    function watch() {
      const context = shell.currentWidget?.context;
      if (!context?.model || contexts.has(context)) return;
      contexts.add(context);
      context.model.stateChanged.connect(list);
      context.pathChanged.connect(list);
      context.disposed.connect(() => contexts.delete(context) && list());
      list();
    }
    // JupyterLab itself shows why a save failed.
    const save = (paths) => unsaved().forEach((context) => (paths?.includes(context.path) ?? true) && context.save().catch(() => {}));
    shell.currentChanged.connect(watch);
    watch();
    addEventListener("storage", (event) => event.key === "labpod-save" && save(JSON.parse(event.newValue)?.[key] ?? []));
    addEventListener("pagehide", () => localStorage.removeItem(key));
    addEventListener("pageshow", list);
    return () => save();
  }

  async function plugin() {
    const names = ["statusbar", "apputils", "coreutils", "docmanager", "services"].map((name) => `@jupyterlab/${name}`);
    const [{ IStatusBar }, apputils, { PageConfig, PathExt }, { IDocumentManager }, { ContentsManager }, { Widget }] =
      await Promise.all([...names, "@lumino/widgets"].map(take));
    const { CommandToolbarButton, Dialog, ICommandPalette, Notification, showDialog } = apputils;
    const option = (name) => PageConfig.getOption(name);

    function activate(app, statusBar, palette, documents) {
      const service = option("hubHost") + option("hubPrefix").replace(/hub\/$/, "services/labpod/");
      const owner = option("hubServerUser") || option("hubUser");
      const path = [owner, option("hubServerName")].filter(Boolean).map(encodeURIComponent).join("/");
      const page = `${service}workspaces/${path}`;
      let latest;

      const saveEdits = watchEdits(app.shell, owner, option("hubServerName"));
      // "Switch" may be pressed where this tab cannot be asked: in another browser, or on another domain.
      const saveIfWaiting = () => latest?.queue_position && documents?.autosave && saveEdits();
      addEventListener("blur", saveIfWaiting);

      const withToken = (headers) => ({ headers: { ...headers, Authorization: `token ${PageConfig.getToken()}` }, credentials: "omit" });
      function ask(method, route, { headers, query = "", ...more } = {}) {
        const whose = route === "jobs" ? encodeURIComponent(owner) : path;
        return fetch(`${service}api/${route}/${whose}${query}`, { method, ...withToken(headers), ...more });
      }
      // A proxy may answer in the service's place, with a page of its own.
      async function call(method, route, body, query) {
        const response = await ask(method, route, { body: body && JSON.stringify(body), query }).catch(() => null);
        const model = await response?.json().catch(() => null);
        if (response?.ok && model) return model;
        const status = response ? ` (HTTP ${response.status})` : "";
        const message = model?.message || `The Hub's GPU service is not answering${status}. Try again in a moment.`;
        throw Object.assign(new Error(message), { holders: model?.holders });
      }
      const showError = (error) => Notification.error(error.message, { autoClose: false });

      // It comes first, since a narrow status bar loses its last items.
      const button = Object.assign(document.createElement("button"), { id: "labpod-gpu", hidden: true });
      button.className = "jp-StatusBar-TextItem jp-mod-highlighted";
      button.style.cssText = "border: 0; background: none; cursor: pointer; text-decoration: underline; white-space: nowrap";
      statusBar?.registerStatusItem("labpod-gpu", { item: new Widget({ node: button }), align: "right", priority: 1 });
      const link = Object.assign(document.createElement("a"), { id: "labpod-vram", href: page, target: "_blank" });
      link.className = "jp-StatusBar-TextItem";
      statusBar?.registerStatusItem("labpod", { item: new Widget({ node: link }), align: "right" });
      const others = Object.assign(link.cloneNode(), { id: "labpod-resources" });
      statusBar?.registerStatusItem("labpod-resources", { item: new Widget({ node: others }), align: "right" });

      // JupyterLab closes a notice at a click on its action, unless the default is prevented. This one stays until
      // the service no longer gives it.
      const post = (route, body) => (event) => {
        event.preventDefault();
        call("POST", route, body).then(show, showError);
      };
      const keep = (seconds) => ({
        label: seconds === 3600 ? "Keep it for an hour" : "Keep it longer",
        callback: post("keep", { for: seconds }),
      });
      const details = (label, url = page) => ({ label, callback: () => window.open(url, "_blank") });
      const inGb = (amount) => `${+(amount / 1024).toFixed(1)} GB`;
      const grow = (amount) => ({
        label: `Grow to ${inGb(amount)}`,
        callback: () =>
          call("PATCH", "workspaces", { gpu_memory_mb: amount }).then((workspace) => {
            const next = "Run the cell again: your variables are still there. JAX and TensorFlow need a kernel restart.";
            Notification.success(`Your share now has ${inGb(workspace.vram_limit_mb)}. ${next}`, { autoClose: false });
          }, showError),
      });
      const element = (name, properties, ...children) => {
        const node = Object.assign(document.createElement(name), properties);
        node.append(...children);
        return node;
      };
      async function confirmed(title, accept, how, ...children) {
        const body = new Widget({ node: element("div", {}, ...children) });
        return (await showDialog({ title, body, buttons: [Dialog.cancelButton(), accept], ...how })).button.accept;
      }

      async function takeGpu(options) {
        const workspace = await call("PUT", "gpu", options);
        show(workspace);
        if (workspace.devices.length) Notification.success("You have your GPU. Your kernels can use it now.", { autoClose: 5000 });
        else Notification.info("You are in the queue. The GPU arrives by itself, and nothing restarts.", { autoClose: 5000 });
      }

      // After a refusal it asks again, with what was chosen and typed.
      async function chooseGpu() {
        const { sizes } = await call("GET", "gpu-sizes");
        if (!sizes.length) throw new Error("This hub has no GPU to offer you now. The GPUs page says why.");
        // JupyterLab's style for a dialog's inputs would hide a radio's dot.
        const style = "appearance: auto; height: auto; margin: 0 0.5em 0 0; vertical-align: -0.15em";
        const radios = sizes.map((_, index) => element("input", { type: "radio", name: "labpod-size", checked: !index, style }));
        const rows = sizes.map(({ name, gives, state, expected_at }, index) => {
          const when = expected_at ? `, expected at ${at(expected_at)}` : "";
          return element("label", { style: "display: block; margin-bottom: 0.5em" }, radios[index], `${name} (${gives}): `, element("b", {}, state), when);
        });
        const time = element("input", { id: "labpod-take-time", placeholder: "Such as 2h or 90 min" });
        const problem = element("p", { role: "alert", style: "color: var(--jp-error-color1); max-width: 30em" });
        const fields = () => [
          element("p", {}, "Your kernels and terminals keep running. A busy size arrives at your turn."),
          element("div", { role: "radiogroup", ariaLabel: "Size", style: "margin-bottom: 1em" }, ...rows),
          element("label", {}, "For how long, if you know. After that, programs on the GPU are ended.", element("br"), time),
          problem,
        ];
        while (await confirmed("Take a GPU", Dialog.okButton({ label: "Take it" }), { focusNodeSelector: ":checked" }, ...fields())) {
          try {
            return await takeGpu({ ...sizes[radios.findIndex((each) => each.checked)].options, time_limit: withUnit(time.value) || undefined });
          } catch (error) {
            problem.textContent = error.message;
          }
        }
      }

      async function releaseGpu() {
        try {
          show(await call("DELETE", "gpu"));
        } catch (error) {
          if (!error.holders?.length) throw error;
          const rows = error.holders.map(({ pid, name, notebook }) => element("li", {}, `${notebook ? `The kernel of ${notebook}` : name} (PID ${pid})`));
          const text = element("p", {}, "These hold it, and would be ended. A kernel loses its variables. Everything else stays.");
          const end = Dialog.warnButton({ label: "End them and give it back" });
          if (await confirmed("Give the GPU back?", end, { defaultButton: 0 }, text, element("ul", {}, ...rows))) show(await call("DELETE", "gpu", undefined, "?force=true"));
        }
      }

      // One step at a time: the second click of a double click would undo the first.
      const GPU = "labpod:gpu";
      let isChanging = false;
      const gpuStep = () => (latest?.devices.length ? "Give the GPU back" : latest?.queue_position ? "Stop waiting" : "Take a GPU");
      app.commands.addCommand(GPU, {
        label: gpuStep,
        isVisible: () => Boolean(latest?.gpu.can_change && !latest.gpu.is_leaving && !latest.gpu.is_arriving),
        async execute() {
          if (isChanging) return;
          isChanging = true;
          await (latest.devices.length || latest.queue_position ? releaseGpu() : chooseGpu()).catch(showError);
          isChanging = false;
        },
      });
      palette?.addItem({ command: GPU, category: "GPU" });
      button.addEventListener("click", (event) => event.detail < 2 && app.commands.execute(GPU));

      const noticeNow = (key) => latest.notices.find(({ id }) => id === key);
      // JupyterLab asks before it restarts a kernel. The notice then goes on to the next notebook.
      const restart = (key) => ({
        label: "Restart kernel",
        async callback(event) {
          event.preventDefault();
          const path = noticeNow(key)?.notebooks[0];
          if (!path) return;
          await app.commands.execute("docmanager:open", { path });
          await app.commands.execute("notebook:restart-kernel");
        },
      });
      // JupyterLab cuts a notice short at 140 characters.
      const more = (key) => ({
        label: "More",
        callback(event) {
          event.preventDefault();
          showDialog({ title: "Your GPU", body: inLocalTime(noticeNow(key)?.parts ?? []), buttons: [Dialog.okButton()] });
        },
      });
      function offersFor({ id, kind, notebooks, parts }, workspace) {
        const rest = kind.startsWith("gpu_") && inLocalTime(parts).length > 140 ? [more(id)] : [];
        // "I still need it" counts as typing does, and that keeps no GPU on demand from those who wait.
        if (kind === "idle") return [keep(workspace.usual_keep_s), ...(workspace.gpu.returns_by_itself ? [] : [actions.idle])];
        if (kind === "ready" && workspace.devices.length) return [];
        if (kind === "gpu_taken") return [{ label: "Take it again", callback: (event) => event.detail < 2 && takeGpu({}).catch(showError) }, ...rest];
        if (kind === "gpu_missed") return notebooks.length ? [restart(id), ...rest] : rest;
        return rest.length ? rest : [actions[kind] ?? details("Details")];
      }
      const actions = {
        idle: { label: "I still need it", callback: post("keep") },
        lease: { label: "Renew", callback: post("renew") },
        ready: { label: "Switch", callback: () => (saveEdits(), details().callback()) },
        refused: details("What to do"),
        job: details("Jobs", `${service}jobs`),
        idle_job: details("Jobs", `${service}jobs`),
      };
      // By id. One that its reader has closed stays closed for as long as it applies.
      const shown = new Map();

      function show(workspace) {
        latest = workspace;
        const mb = (amount) => (amount === null ? "unknown" : amount.toLocaleString("en"));
        link.textContent = workspace.devices.length
          ? `VRAM ${mb(workspace.vram_used_mb)} / ${mb(workspace.vram_limit_mb)} MB`
          : workspace.queue_position
            ? `GPU queue: number ${workspace.queue_position}`
            : "";
        if (workspace.gpu.is_leaving) link.textContent = "Giving the GPU back";
        else if (workspace.gpu.on_demand) link.textContent ||= "GPU on demand";
        button.hidden = !app.commands.isVisible(GPU);
        button.textContent = gpuStep();
        if (workspace.starts_by) link.textContent += `, expected at ${at(workspace.starts_by)}`;
        if (workspace.kept_until && !workspace.ends_at) link.textContent += `, kept until ${at(workspace.kept_until)}`;
        if (workspace.ends_at) link.textContent += ` until ${at(workspace.ends_at)}`;
        const gb = (amount) => (amount / 1024).toFixed(1);
        const figure = (name, used, limit, unit, format) =>
          used == null ? [] : [`${name} ${format(used)}${limit ? ` / ${format(limit)}` : ""}${unit}`];
        others.textContent = [
          ...figure("RAM", workspace.memory_used_mb, workspace.memory_limit_mb, " GB", gb),
          ...figure("CPU", workspace.cpus_used, workspace.cpu_limit, "", (cpus) => cpus.toFixed(1)),
          ...figure("Home", workspace.home_used_mb, workspace.home_limit_mb, " GB", gb),
        ].join(" | ");
        const notices = new Map(workspace.notices.map((notice) => [notice.id, { ...notice, buttons: offersFor(notice, workspace) }]));
        const refusal = workspace.last_refusal;
        if (refusal?.age_s < REFUSAL_IS_NEWS_S) {
          const text = `Out of GPU memory: asked for ${mb(refusal.asked_mb)} MB with ${mb(refusal.left_mb)} MB left.`;
          const buttons = [refusal.grow_to_mb && grow(refusal.grow_to_mb), actions.refused].filter(Boolean);
          notices.set(`refused${refusal.grow_to_mb}`, { kind: "refused", parts: [text], buttons });
        }
        if (workspace.message) notices.set("event", { parts: workspace.message_parts, buttons: [details("Details")] });
        for (const [kind, id] of shown) {
          if (notices.has(kind)) continue;
          Notification.dismiss(id);
          shown.delete(kind);
        }
        for (const [key, { kind, parts, buttons }] of notices) {
          const message = inLocalTime(parts);
          if (kind === "ready" && !shown.has(key)) saveIfWaiting();
          if (shown.has(key)) Notification.update({ id: shown.get(key), message });
          else if (kind !== "job" || isNews(key)) {
            const type = { job: "info", exception: "info", gpu_wait: "info", ready: "success" }[kind] ?? "warning";
            shown.set(key, Notification.emit(message, type, { autoClose: false, actions: buttons }));
          }
        }
      }

      // A job's end is given for a day, and this browser shows it once.
      function isNews(key) {
        const name = `labpod-told-${owner}`;
        if (localStorage.getItem(name) === key) return false;
        localStorage.setItem(name, key);
        return true;
      }

      // The job runs a copy of the notebook as it is now, so its owner can go on editing while the job waits.
      async function runOnGpu(context) {
        const node = document.createElement("div");
        node.innerHTML = `<p>A copy of this notebook runs from top to bottom, when its turn comes.<br>You may close the browser meanwhile.</p>
          <label>GPU <select id="labpod-job-size">
            <option value="light">Light</option><option value="medium">Medium</option><option value="heavy" selected>Heavy</option>
          </select></label>
          <label>Time limit, if shorter than the longest allowed<br><input id="labpod-job-time" placeholder="Such as 2h or 90 min"></label>`;
        const buttons = [Dialog.cancelButton(), Dialog.okButton({ label: "Run" })];
        const [size, time] = node.querySelectorAll("select, input");
        if (!(await showDialog({ title: "Run on a GPU", body: new Widget({ node }), buttons })).button.accept) return;
        const limit = withUnit(time.value);
        const content = context.model.toJSON();
        for (const cell of content.cells) if (cell.cell_type === "code") Object.assign(cell, { outputs: [], execution_count: null });
        const stamp = new Date().toLocaleString("sv").replace(" ", "-").replaceAll(":", "");
        // "Run again" finds the notebook by this name: see core/jobs/notebooks.py.
        const copy = `${context.localPath.replace(/\.ipynb$/, "")}.gpu-${stamp}.ipynb`;
        // JupyterLab's own would have the file browser list the folder at once. If a refused job's copy is deleted
        // meanwhile, the server fails that listing, and the user is told "Directory not found".
        const contents = new ContentsManager({ serverSettings: app.serviceManager.serverSettings });
        await contents.save(copy, { type: "notebook", format: "json", content });
        try {
          const job = await call("POST", "jobs", {
            command: ["labpod", "notebook", "--in-place", `./${PathExt.basename(copy)}`],
            cwd: `${option("serverRoot")}/${PathExt.dirname(copy)}`,
            options: { size: size.value },
            time_limit: limit,
            name: [...PathExt.basename(context.path)].slice(0, 80).join(""),
          });
          // 30:00 is half an hour, as in Slurm, and may have been meant as 30 hours.
          const length = limit.includes(":") ? `, and may run for ${+(job.time_limit_s / 60).toFixed(1)} min` : "";
          const text = `Job ${job.id} is queued${length}. Its results will be in ${PathExt.basename(copy)}.`;
          Notification.info(text, { autoClose: false, actions: [actions.job] });
        } catch (error) {
          await contents.delete(copy);
          throw error;
        } finally {
          contents.dispose();
        }
        if (app.commands.hasCommand("filebrowser:refresh")) await app.commands.execute("filebrowser:refresh");
      }

      function explainFullSlice(session, { content }) {
        if (latest?.gpu_mode !== "mig" || !content.evalue?.includes(FULL_SLICE)) return;
        const text = `Out of GPU memory: your MIG slice has ${inGb(latest.vram_limit_mb)}. PyTorch calls that an internal assertion. Use a smaller batch, or a larger size.`;
        Notification.warning(text, { autoClose: false, actions: [details("Details")] });
      }

      const RUN = "labpod:run-on-gpu";
      const openNotebook = () => [app.shell.currentWidget?.context].find((context) => context?.model.cells);
      app.commands.addCommand(RUN, {
        label: "Run on a GPU",
        caption: "Run a copy of this notebook as a job",
        execute: () => openNotebook() && runOnGpu(openNotebook()).catch(showError),
      });
      palette?.addItem({ command: RUN, category: "Notebook Operations" });
      app.docRegistry.addWidgetExtension("Notebook", {
        createNew(panel) {
          panel.sessionContext.iopubMessage.connect(explainFullSlice);
          const button = new CommandToolbarButton({ commands: app.commands, id: RUN });
          panel.toolbar.insertAfter("cellType", RUN, button) || panel.toolbar.addItem(RUN, button);
          return button;
        },
      });

      // The service sends each change for some minutes, and is then asked again.
      async function follow() {
        const asking = new AbortController();
        const send = (signal) => ask("GET", "workspaces", { headers: { Accept: "text/event-stream" }, signal });
        await labpodReadEvents(asking, send, (workspace) => (document.hidden ? asking.abort() : show(workspace)));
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
      const news = `${service}api/notifications/${encodeURIComponent(owner)}/news`;
      labpodRaiseNews(owner, `${service}jobs`, (signal) => fetch(news, { ...withToken(), signal }));
    }

    return { id: "labpod:status", autoStart: true, optional: [IStatusBar, ICommandPalette, IDocumentManager], activate };
  }

  (window._JUPYTERLAB ??= {}).labpod = {
    init: (scope) => (shared = scope),
    get: async () => {
      const made = await plugin();
      return () => ({ __esModule: true, default: made });
    },
  };
})();
