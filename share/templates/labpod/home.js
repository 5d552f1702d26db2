// Keeps the Hub's own buttons on its home page in step with our section. The Hub draws them only once.
function labpodFollowOnHome() {
  const { base_url: hub, prefix, user, xsrf_token: xsrf } = window.jhdata;
  const headers = { "X-XSRFToken": xsrf };
  const rows = () => [...document.querySelectorAll("#labpod-workspaces [data-server]")];
  const named = () => [...document.querySelectorAll(".home-server-row[data-server-name]")];
  let inHub = {};
  let seen, timer;
  // A reload would cancel a click on a link whose page is slow to come, such as a start's.
  let leaving = false;
  addEventListener("beforeunload", () => (leaving = true));
  addEventListener("pageshow", () => (leaving = false));

  function showDefault(state, links) {
    const start = document.getElementById("start");
    if (!start) return;
    let stop = document.getElementById("stop");
    if (!stop) {
      stop = Object.assign(document.createElement("button"), { id: "stop", textContent: "Stop My Server" });
      stop.className = "btn btn-lg btn-danger me-1";
      const url = `${hub}api/users/${encodeURIComponent(user)}/server`;
      stop.addEventListener("click", () => fetch(url, { method: "DELETE", headers }).finally(askHub));
      start.before(stop);
    }
    stop.style.display = ["starting", "running"].includes(state) ? "" : "none";
    start.textContent = { stopped: "Start My Server", queued: "My Server is in the queue" }[state] ?? "My Server";
    start.href = { stopped: links.form, queued: links.detail }[state] ?? links.open;
  }

  function showNamed(row, state, links) {
    const show = (selector, ...states) => row.querySelector(selector)?.classList.toggle("hidden", !states.includes(state));
    show(".server-link", "running");
    show(".stop-server", "starting", "running");
    show(".start-server", "stopped", "queued");
    show(".delete-server", "stopped", "queued");
    const start = row.querySelector(".start-server");
    start.textContent = state === "queued" ? "in the queue" : "start";
    start.href = state === "queued" ? links.detail : links.form;
  }

  function show() {
    for (const row of rows()) {
      const { server, ...links } = row.dataset;
      let { state } = links;
      // While its image downloads, a start holds nothing yet, and only the Hub knows of it.
      const isEarly = inHub[server]?.pending === "spawn" && ["stopped", "queued"].includes(state);
      if (isEarly) state = "starting";
      row.querySelector(".labpod-state").hidden = isEarly;
      row.querySelector(".labpod-early").hidden = !isEarly;
      const its = named().find((each) => each.dataset.serverName === server);
      if (!server) showDefault(state, links);
      else if (its) showNamed(its, state, links);
    }
  }

  async function askHub() {
    clearTimeout(timer);
    try {
      const answer = await fetch(`${hub}api/users/${encodeURIComponent(user)}?include_stopped_servers`, { headers });
      const { servers } = await answer.json();
      if (!servers) return;
      inHub = servers;
      for (const row of named()) if (!(row.dataset.serverName in servers)) row.remove();
      const listed = named().map((row) => row.dataset.serverName);
      const typing = document.querySelector(".new-server-name");
      const hasNew = Object.keys(servers).some((name) => name && !listed.includes(name));
      if (hasNew && typing?.value === "" && !leaving) location.reload();
      if (Object.values(servers).some((server) => server.pending)) timer = setTimeout(askHub, 1000);
    } finally {
      show();
    }
  }

  labpodShowUsage(`${prefix}services/labpod/parts/home`, () => {
    const now = JSON.stringify(rows().map((row) => [row.dataset.server, row.dataset.state]));
    if (now === seen) return show();
    seen = now;
    askHub();
  });
}
