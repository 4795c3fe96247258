// The wait page: shows each answer that waitroom.js hears, and goes on when the turn has come.
(() => {
  "use strict";

  const { answer: first, state: firstState, trip, order } = JSON.parse(byId("waitroom-data").textContent);
  const text = JSON.parse(byId("waitroom-text").textContent);
  const TIME_TO_READ = 4000; // that nothing was submitted
  const SPEAK_EVERY = 30000;
  const title = document.title;
  const loadedAt = Date.now();
  let spokenAt = 0;
  let leaving = false;

  function byId(id) {
    return document.getElementById(id) ?? document.createElement("p"); // a template may leave any part out
  }

  const fill = (pattern, values) => pattern.replace(/{(\w+)}/g, (whole, name) => values[name] ?? whole);

  function etaText(seconds) {
    if (seconds === null) return text.eta_unknown;
    const total = Math.round(seconds / 60);
    const values = { hours: Math.floor(total / 60), minutes: total % 60 };
    return fill(values.hours ? text.eta_hours : seconds >= 60 ? text.eta_minutes : text.eta_soon, values);
  }

  function stateOf(answer) {
    if (answer.status !== "none") return answer.detail ? "refused" : answer.status;
    return answer.reason ? "out" : "cookies";
  }

  // A position can rise when those who were away come back. The bar keeps its best, over reloads and tabs.
  let progress = { order, start: 0, best: 0 };
  function advanceBar(position) {
    const key = `waitroom:progress:${first.room}`;
    const attempt = (action) => {
      try {
        return action();
      } catch {
        return null; // storage is blocked
      }
    };
    const saved = attempt(() => JSON.parse(localStorage.getItem(key)));
    if (saved?.order === order && saved.best >= progress.best) progress = saved;
    progress.start = Math.max(progress.start, position);
    progress.best = Math.max(progress.best, (100 * (progress.start - position + 1)) / (progress.start + 1));
    attempt(() => localStorage.setItem(key, JSON.stringify(progress)));
    byId("progress").value = progress.best;
  }

  // It counts from the server's figure, since the visitor's own clock may be wrong.
  let ticker;
  function countdown(opensAt) {
    const left = (opensAt - performance.now()) / 1000;
    const seconds = Math.ceil(left);
    const parts = [Math.floor(seconds / 60) % 60, seconds % 60].map((part) => String(part).padStart(2, "0"));
    if (seconds >= 3600) parts.unshift(Math.floor(seconds / 3600));
    byId("countdown").textContent = left > 0 ? parts.join(":") : text.opening;
    clearTimeout(ticker);
    if (left > 0) ticker = setTimeout(countdown, (left % 1) * 1000 + 5, opensAt);
  }

  function showPosition({ position, eta, paused }) {
    byId("eta").textContent = paused ? text.eta_paused : etaText(eta);
    if (!position) return; // unknown during an outage, when the last one still holds
    const shown = position.toLocaleString(document.documentElement.lang);
    const changed = byId("position").textContent !== shown;
    byId("position").textContent = shown;
    document.title = `${shown} · ${title}`;
    advanceBar(position);
    if (changed && (position === 1 || Date.now() - spokenAt > SPEAK_EVERY)) {
      spokenAt = Date.now();
      byId("spoken").textContent = fill(text.spoken, { position: shown, eta: etaText(eta) });
    }
  }

  function show(state) {
    for (const panel of document.querySelectorAll("[data-state]")) {
      const appears = panel.hidden && panel.dataset.state === state;
      panel.hidden = panel.dataset.state !== state;
      if (appears) byId("spoken").textContent = panel.querySelector("h1").textContent;
    }
  }

  function goOn() {
    leaving = true;
    byId("progress").value = 100;
    const delay = trip.unsent ? loadedAt + TIME_TO_READ - Date.now() : 0;
    const go = () => (trip.in_place ? location.reload() : location.replace(trip.next));
    if (delay > 0) setTimeout(go, delay);
    else go();
  }

  waitroom.on("error", () => (byId("offline").hidden = false));
  waitroom.on("answer", (answer) => {
    byId("offline").hidden = true;
    if (answer.reason) {
      Object.assign(byId("reason"), { textContent: text[`reason_${answer.reason}`], hidden: false });
    }
    if (answer.status === "none" && ["expired", "reset"].includes(answer.reason)) {
      return void waitroom.join().catch(() => {});
    }
    if (byId("message").textContent !== (answer.message ?? "")) {
      Object.assign(byId("message"), { textContent: answer.message ?? "", hidden: !answer.message });
    }
    Object.assign(byId("login"), { href: answer.login_url ?? "", hidden: !answer.login_url });
    document.title = title;
    if (answer.status === "early") countdown(performance.now() + answer.opens_in * 1000);
    if (answer.status === "wait") showPosition(answer);
    show(stateOf(answer));
    if (answer.status === "pass" && !leaving) goOn();
  });

  // From here on a reload is a GET of this page, and not the refused form again.
  if (trip.unsent) {
    const query = new URLSearchParams({ next: trip.next, unsent: 1 });
    history.replaceState(null, "", new URL(`wait?${query}`, document.currentScript.src));
  }
  if (!["out", "cookies"].includes(firstState)) waitroom.resume(first);
})();
