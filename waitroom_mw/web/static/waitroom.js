// The client of one room: it polls while the visitor waits, sends heartbeats while they are inside,
// and holds a form back while their pass has lapsed. docs/browser.md describes `window.waitroom`.
(() => {
  "use strict";

  const script = document.currentScript;
  const base = new URL(".", script.src);
  const crossOrigin = base.origin !== location.origin;
  const REQUEST_TIMEOUT = 8000;
  const LONGEST_BACK_OFF = 15;
  const WARN_BEFORE = 30; // seconds before max_stay
  const NEXT = { pass: "alive", wait: "poll", early: "poll", challenge: null, none: null }; // to send, by status

  window.waitrooms ??= {};
  const room = base.pathname.split("/").at(-2);
  if (window.waitrooms[room]) return;

  // One timer, which runs both in the page and in a worker: whichever fires first counts.
  const alarm = (() => {
    let worker, timer, pending;
    const ring = () => {
      const callback = pending;
      set(null);
      callback?.();
    };
    const set = (seconds, callback) => {
      pending = callback;
      clearTimeout(timer);
      if (seconds !== null) timer = setTimeout(ring, seconds * 1000);
      if (worker === undefined && seconds !== null) worker = startWorker(new URL("timer.js", base), {}, ring);
      worker?.postMessage(seconds === null ? null : seconds * 1000);
    };
    return { set, ring };
  })();

  function startWorker(url, options, onmessage) {
    if (crossOrigin || "noWorker" in script.dataset) return null;
    try {
      return Object.assign(new Worker(url, options), { onmessage });
    } catch {
      return null; // the page's policy forbids it
    }
  }

  // Another origin may not get our cookie, so there the ticket travels in a header.
  const stored = {
    key: `waitroom:${base}`,
    value: null,
    get() {
      try {
        return localStorage.getItem(this.key) ?? this.value;
      } catch {
        return this.value;
      }
    },
    set(ticket) {
      this.value = ticket;
      try {
        localStorage.setItem(this.key, ticket);
      } catch {
        // It lasts as long as this page.
      }
    },
  };

  const events = new EventTarget();
  let state = null; // the latest answer
  let answeredAt = 0;
  let failures = 0;
  let warned = false;
  let queue = Promise.resolve();

  function emit(name, detail) {
    events.dispatchEvent(new CustomEvent(name, { detail }));
    document.dispatchEvent(new CustomEvent(`waitroom:${name}`, { detail }));
  }

  function on(name, listener) {
    const wrapped = (event) => listener(event.detail);
    events.addEventListener(name, wrapped);
    return () => events.removeEventListener(name, wrapped);
  }

  function headers() {
    const ticket = crossOrigin && stored.get();
    return ticket ? { "Waitroom-Ticket": ticket } : {};
  }

  async function post(action, extraHeaders) {
    const response = await fetch(new URL(action, base), {
      method: "POST",
      headers: { ...headers(), ...extraHeaders },
      signal: AbortSignal.timeout(REQUEST_TIMEOUT),
    });
    if (!response.ok) throw new Error(`The waiting room answered ${response.status}`);
    return response.json();
  }

  // One request at a time, so that answers cannot overtake each other.
  function send(action, solution) {
    const result = queue.then(async () => {
      try {
        const answer = await post(action, solution && { "Waitroom-Solution": solution });
        // With cookies blocked, going in at once would only lead to the next challenge.
        return accept(solution && answer.status === "pass" && !crossOrigin ? await post("poll") : answer);
      } catch (error) {
        const backOff = Math.min(LONGEST_BACK_OFF, 2 ** failures++) * (0.5 + Math.random() / 2);
        // A holder has only the idle timeout to get through in.
        const delay = state?.status === "pass" ? Math.min(backOff, state.ttl) : backOff;
        // A heartbeat may have been queued behind the join that put the visitor in line.
        const retry = action === "alive" ? (NEXT[state?.status] ?? action) : action;
        alarm.set(delay, () => quietly(retry));
        emit("error", error);
        throw error;
      }
    });
    queue = result.catch(() => {});
    return result;
  }

  const quietly = (action, solution) => void send(action, solution).catch(() => {});

  let solving = false;
  async function solve(challenge) {
    if (solving) return;
    solving = true;
    const url = new URL("solver.js", base);
    let worker;
    const inWorker = new Promise((resolve, reject) => {
      worker = startWorker(url, { type: "module" }, ({ data }) => resolve(data));
      worker?.addEventListener("error", reject);
      worker ? worker.postMessage(challenge) : reject();
    });
    try {
      quietly("join", await inWorker.catch(async () => (await import(url)).solve(challenge)));
    } catch (error) {
      alarm.set(LONGEST_BACK_OFF, () => quietly("join"));
      emit("error", error);
    }
    worker?.terminate();
    solving = false;
  }

  function accept({ ticket, ...answer }) {
    if (ticket && crossOrigin) stored.set(ticket);
    const before = state?.status;
    [state, answeredAt, failures] = [answer, Date.now(), 0];
    const next = NEXT[answer.status];
    alarm.set(next === null ? null : answer.ttl, () => quietly(next === undefined ? "join" : next));
    if (answer.status === "challenge") solve(answer);

    emit("answer", answer);
    if (answer.status !== before) emit(answer.status, answer);
    const expiring = answer.status === "pass" && answer.expires_in <= WARN_BEFORE + answer.ttl;
    if (expiring && !warned) emit("expiring", answer);
    warned = expiring;
    return answer;
  }

  // Joins if need be, and resolves on the visitor's turn.
  function wait() {
    return new Promise((resolve, reject) => {
      const stop = on("answer", (answer) => {
        if (answer.status === "none" && ["expired", "reset"].includes(answer.reason)) return quietly("join");
        if (!["pass", "none"].includes(answer.status)) return;
        if (answer.status === "none" && joining) return;
        stop();
        if (answer.status === "pass") resolve(answer);
        else reject(new Error(answer.reason ? `The visit ended: ${answer.reason}` : "Cookies are blocked"));
      });
      let joining = true; // an answer that was already on its way says nothing about this join
      send("join").catch(() => {}).finally(() => (joining = false));
    });
  }

  // fetch() for protected URLs. A refused request never reached the app, so it is safe to send again.
  async function guardedFetch(url, options = {}) {
    for (;;) {
      const withTicket = new Headers(options.headers);
      for (const [name, value] of Object.entries(headers())) withTicket.set(name, value);
      const response = await fetch(url, { ...options, headers: withTicket });
      if (!response.headers.has("Waitroom-Status")) {
        const ticket = response.headers.get("Waitroom-Ticket");
        if (ticket && crossOrigin) stored.set(ticket);
        if (state?.status !== "pass") quietly("alive");
        return response;
      }
      accept(await response.json());
      await wait();
    }
  }

  // Forms

  let held = null;
  let releasing = false;

  function surelyInside() {
    const age = (Date.now() - answeredAt) / 1000;
    return state?.status === "pass" && age < 2 * state.ttl && age < state.expires_in;
  }

  function guards({ root, paths, exclude }, url) {
    if (url.origin !== base.origin) return false;
    const segments = (path) => path.split("/").filter(Boolean).map(decodeURIComponent);
    const readings = [segments(url.pathname), segments(url.pathname.slice(root.length))];
    const covers = (prefix) =>
      readings.some((path) => path.length >= prefix.length && prefix.every((s, i) => s === null || s === path[i]));
    return paths.some(covers) && !exclude.some(covers);
  }

  function showNotice(form) {
    const notice = Object.assign(document.createElement("div"), { role: "status", className: "waitroom-notice" });
    notice.style.cssText =
      "position:fixed;inset:auto 0 0;z-index:2147483647;padding:1em;background:#171a23;color:#fff;" +
      "font:1rem/1.4 system-ui,sans-serif;text-align:center";
    form.ownerDocument.body.append(notice);
    return notice;
  }

  async function regainFor(form, submitter) {
    const target = submitter?.getAttribute("formaction") ?? form.getAttribute("action") ?? "";
    const rules = await fetch(new URL("forms.json", base)).then((response) => response.json(), () => null);
    if (rules && !guards(rules, new URL(target, document.baseURI))) return;
    let notice;
    const tell = (position) => {
      notice ??= showNotice(form);
      const text = rules?.text ?? { holding: "…", holding_position: "{position}…" };
      notice.textContent = position ? text.holding_position.replace("{position}", position) : text.holding;
    };
    const stops = [on("error", () => tell()), on("answer", (a) => a.status !== "pass" && tell(a.position))];
    try {
      await wait();
    } finally {
      stops.forEach((stop) => stop());
      notice?.remove();
    }
  }

  // This runs before the page's own listeners, so that they see each submit once.
  function holdSubmit(event) {
    const { target: form, submitter } = event;
    if (releasing || form.getAttribute("method") === "dialog" || (surelyInside() && !held)) return;
    if (!held && state?.status === "none" && !state.reason) return; // no ticket that could have lapsed
    event.preventDefault();
    event.stopImmediatePropagation();
    if (held) return;
    held = regainFor(form, submitter)
      .catch(() => {}) // then the server's page says that nothing was submitted
      .then(() => {
        [held, releasing] = [null, true];
        try {
          HTMLFormElement.prototype.requestSubmit.call(form, submitter?.form === form ? submitter : null);
        } finally {
          releasing = false;
        }
      });
  }

  const client = {
    get state() {
      return state;
    },
    join: () => send("join"),
    complete: () => send("complete"),
    leave: () => send("leave"),
    wait,
    on,
    headers,
    fetch: guardedFetch,
    resume: accept,
  };
  window.waitrooms[room] = client;
  window.waitroom ??= client;

  // A frozen page's timers did not run, so report at once.
  document.addEventListener("visibilitychange", () => document.hidden || alarm.ring());
  addEventListener("pageshow", (event) => event.persisted && alarm.ring());
  addEventListener("online", alarm.ring);

  if (!("manual" in script.dataset)) {
    addEventListener("submit", holdSubmit, { capture: true });
    quietly("alive");
  }
})();
