// Tabs share one place, and a waiter's next poll may be an hour away. So each tells the others where it stands.

// Returns the function that takes this tab's answers. `onOtherNews` is called when another tab has a different one.
function linkTabs(base, onOtherNews) {
  if (!window.BroadcastChannel) return () => {}; // Safari before 15.4, whose tabs learn by their next poll
  const tabs = new BroadcastChannel(`waitroom:${base}`);
  let standing = null;
  tabs.onmessage = ({ data }) => standing && standing !== data && onOtherNews();
  return ({ status, reference }) => {
    const latest = status === "none" || !reference ? "" : `${status} ${reference}`;
    if (standing !== latest) tabs.postMessage((standing = latest));
  };
}
