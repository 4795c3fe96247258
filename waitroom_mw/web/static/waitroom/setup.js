// What the script knows of its room: the paths, the texts, and whether its requests can work at all.
// It is fetched with the page, since a form is held just when the network is at its worst.

function loadSetup(client, base) {
  const listeners = new Set();
  let room = null;
  let loading = false;
  let forbidden = false;

  async function load() {
    if (room || loading) return;
    loading = true;
    room = await fetchJson(new URL("forms.json", base)).catch(() => null);
    loading = false;
    changed();
  }

  const changed = () => listeners.forEach((listener) => listener());

  // Until the paths are known, any URL of the room's origin may be protected.
  function protects(url) {
    if (url.origin !== base.origin) return false;
    if (!room) return true;
    const readings = [pathSegments(url.pathname), pathSegments(url.pathname.slice(room.root.length))];
    const covers = (prefix) =>
      readings.some((path) => path.length >= prefix.length && prefix.every((s, i) => s === null || s === path[i]));
    return room.paths.some(covers) && !room.exclude.some(covers);
  }

  // Whether it is our requests that are turned away, so that their failure says nothing about the shop.
  function blocked() {
    const { error, state } = client;
    const neverGotOut = error instanceof TypeError && navigator.onLine && !state && !room;
    return Boolean(error) && (forbidden || neverGotOut || error.status < 500);
  }

  document.addEventListener("securitypolicyviolation", ({ disposition, effectiveDirective, blockedURI }) => {
    forbidden ||= disposition === "enforce" && effectiveDirective === "connect-src" && blockedURI.startsWith(base);
    changed();
  });
  client.on("answer", () => (load(), changed()));
  client.on("error", changed);
  load();

  return {
    protects,
    blocked,
    wantsExpiryNotice: () => Boolean(room?.expiry_notice),
    language: () => room?.language ?? "en",
    // The server puts ENGLISH into the script, from locales/script/en.json.
    text: (name, values = {}) =>
      (room?.text[name] ?? ENGLISH[name] ?? "").replace(/{(\w+)}/g, (whole, key) => values[key] ?? whole),
    // Calls the listener after each answer, failure or news of the room. Returns a function that stops.
    watch(listener) {
      listeners.add(listener);
      return () => listeners.delete(listener);
    },
  };
}

function pathSegments(path) {
  const segments = path.split("/").filter(Boolean);
  try {
    return segments.map(decodeURIComponent);
  } catch {
    return segments; // a stray percent sign
  }
}
