function labpodShowUsage(url, onFresh = () => {}) {
  const lost = document.getElementById("labpod-lost");
  let failures = 0;
  labpodKeepCurrent(() => url, 1000, {
    // In this mode a first visit can follow the redirects that log it in to the service.
    request: { mode: "no-cors" },
    stream: true,
    onFresh: () => {
      failures = 0;
      lost.hidden = true;
      onFresh();
    },
    onLost: () => (lost.hidden = ++failures < 2),
  });
}
