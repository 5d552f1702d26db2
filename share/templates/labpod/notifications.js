// The Notifications page's button, which turns news.js on. A browser asks for its permission only after a click.
addEventListener("DOMContentLoaded", async () => {
  const [button, state] = ["labpod-news-switch", "labpod-news-state"].map((id) => document.getElementById(id));
  if (!(window.Notification && isSecureContext)) {
    state.textContent = "This browser cannot show notifications for this hub, which needs an https:// address for them.";
    return;
  }
  const key = `labpod-news-${button.dataset.user}`;
  const permission = await navigator.permissions.query({ name: "notifications" });
  const isOn = () => permission.state === "granted" && localStorage.getItem(key);

  function show() {
    Object.assign(button, { hidden: false, textContent: isOn() ? "Turn off" : "Turn on" });
    state.textContent =
      permission.state === "denied"
        ? "This browser blocks notifications. Allow them in its settings for this site."
        : `Notifications are ${isOn() ? "on" : "off"} in this browser.`;
  }

  button.addEventListener("click", async ({ detail: clicks }) => {
    if (clicks > 1) return;
    if (isOn()) localStorage.removeItem(key);
    else if ((await Notification.requestPermission()) === "granted") localStorage.setItem(key, "[]");
    show();
  });
  permission.addEventListener("change", show);
  addEventListener("storage", show);
  show();
});
