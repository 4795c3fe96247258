// Requests to the room's endpoints, and the ticket that goes with them.

const REQUEST_TIMEOUT = 8000;

// Rejects on any failure, and never hangs. Where a response came, the error has its `status`.
async function fetchJson(url, options = {}) {
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), REQUEST_TIMEOUT);
  try {
    const response = await fetch(url, { ...options, signal: controller.signal });
    const { ok, status } = response;
    const body = await response.text();
    if (ok && body.startsWith("{")) return JSON.parse(body);
    throw Object.assign(new Error(`The waiting room answered ${status}`), { status });
  } finally {
    clearTimeout(timer);
  }
}

// Another origin may not get our cookie, so there the ticket is kept here and travels in a header.
function createTicketStore(base) {
  const needed = base.origin !== location.origin;
  const key = `waitroom:${base}`;
  let ticket = null;
  return {
    needed,
    headers() {
      try {
        if (needed) ticket = localStorage.getItem(key) ?? ticket;
      } catch {
        // Storage is blocked, so the ticket lasts as long as this page.
      }
      return ticket ? { "Waitroom-Ticket": ticket } : {};
    },
    keep(issued) {
      if (!needed || !issued) return;
      ticket = issued;
      try {
        localStorage.setItem(key, ticket);
      } catch {
        // As above.
      }
    },
  };
}
