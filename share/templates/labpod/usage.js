function labpodShowLocalTimes() {
  const style = { dateStyle: "medium", timeStyle: "short" };
  for (const time of document.querySelectorAll("[data-live] time")) {
    const text = new Date(time.dateTime).toLocaleString([], style);
    if (time.textContent !== text) time.textContent = text;
  }
}

function labpodShowUsage(url) {
  labpodShowLocalTimes();
  const lost = document.getElementById("labpod-lost");
  let failures = 0;
  labpodKeepCurrent(url, 1000, {
    // In this mode a first visit can follow the redirects that log it in to the service.
    request: { mode: "no-cors" },
    stream: true,
    onFresh: () => {
      failures = 0;
      lost.hidden = true;
      labpodShowLocalTimes();
    },
    onLost: () => (lost.hidden = ++failures < 2),
  });
}
