// The wait page: shows each answer and estimate of waitroom.js, and goes on when the turn has come.
(() => {
  "use strict";

  if (!window.waitroom) return; // its script did not load, so the page will reload itself

  const { answer: first, state: firstState, destination, order } = JSON.parse(byId("waitroom-data").textContent);
  const text = JSON.parse(byId("waitroom-text").textContent);
  const base = new URL(".", document.currentScript.src);
  const TIME_TO_READ = 4000; // what became of a form
  const CHIME = 800; // the next page would cut it short
  const SPEAK_EVERY = 30000;
  const title = document.title;
  const loadedAt = Date.now();
  let spokenAt = 0;
  let leaving = false;
  let shownState = firstState;
  let lastAnswer = first;

  function byId(id) {
    return document.getElementById(id) ?? document.createElement("p"); // a template may leave any part out
  }

  const fill = (pattern, values) => pattern.replace(/{(\w+)}/g, (whole, name) => values[name] ?? whole);

  function etaText(seconds) {
    if (seconds === null) return text.eta_unknown;
    if (seconds <= 55) return fill(text.eta_seconds, { seconds: 5 * Math.ceil(seconds / 5) || 5 });
    if (seconds < 60) return text.eta_soon;
    const total = Math.round(seconds / 60);
    const [hours, minutes] = [Math.floor(total / 60), total % 60];
    return fill(!hours ? text.eta_minutes : minutes ? text.eta_hours : text.eta_whole_hours, { hours, minutes });
  }

  function waitText({ eta, paused, chance }) {
    if (paused) return text.eta_paused;
    return ["uncertain", "unlikely"].includes(chance) ? text.eta_if_stock_lasts : etaText(eta);
  }

  function stockText({ left, chance }) {
    return left ? `${fill(text.stock_left, { left: formatted(left) })} ${text[`stock_${chance}`] ?? ""}`.trim() : "";
  }

  function formatted(number) {
    try {
      return number.toLocaleString(document.documentElement.lang, { numberingSystem: "latn" }); // as all our figures
    } catch {
      return number.toLocaleString(); // a template's <html> has no lang, or no valid one
    }
  }

  // A position can rise when those who were away come back. The bar keeps its best, over reloads and tabs,
  // unless the visitor has fallen to the very back, or behind where they started.
  const noProgress = { order, start: 0, best: 0, position: 0 };
  let progress = { ...noProgress };
  function advanceBar(position, waiting, estimated) {
    const key = `waitroom:progress:${first.room}`;
    const attempt = (action) => {
      try {
        return action();
      } catch {
        return null; // storage is blocked
      }
    };
    const saved = attempt(() => JSON.parse(localStorage.getItem(key)));
    if (saved?.order === order && saved.best >= progress.best && !progress.anew) progress = saved;
    if (position > progress.start || (position === waiting && position > progress.position)) {
      progress = { ...noProgress };
    }
    Object.assign(progress, { position, anew: false });
    progress.start = Math.max(progress.start, position);
    progress.best = Math.max(progress.best, (100 * (progress.start - position + 1)) / (progress.start + 1));
    // A write makes the tabs that are out of line poll, which an estimate must not do each second.
    if (!estimated) attempt(() => localStorage.setItem(key, JSON.stringify(progress)));
    byId("progress").value = progress.best;
  }

  function clockText(left) {
    const seconds = Math.ceil(left);
    const parts = [Math.floor(seconds / 60) % 60, seconds % 60].map((part) => String(part).padStart(2, "0"));
    if (seconds >= 3600) parts.unshift(Math.floor(seconds / 3600));
    return parts.join(":");
  }

  // Within a sentence, "14:24" would read as a time of day.
  function durationText(left) {
    const total = Math.ceil(left);
    const [minutes, seconds] = [Math.floor(total / 60), total % 60];
    return fill(minutes ? text.eta_time_minutes : text.eta_time_seconds, { minutes, seconds });
  }

  // It counts from the server's figure, since the visitor's own clock may be wrong.
  let ticker;
  function countdown(opensAt) {
    const left = (opensAt - performance.now()) / 1000;
    byId("countdown").textContent = left > 0 ? clockText(left) : text.opening;
    clearTimeout(ticker);
    if (left > 0) ticker = setTimeout(countdown, (left % 1) * 1000 + 5, opensAt);
  }

  function showPosition(line) {
    const { position, waiting, estimated } = line;
    byId("eta").textContent = waitText(line);
    Object.assign(byId("stock"), { textContent: stockText(line), hidden: !line.left });
    if (!position) return; // unknown during an outage, when the last one still holds
    const shown = formatted(position);
    const changed = byId("position").textContent !== shown;
    byId("position").textContent = shown;
    document.title = `${shown} · ${title}`;
    advanceBar(position, waiting, estimated);
    if (changed && (position === 1 || Date.now() - spokenAt > SPEAK_EVERY)) {
      spokenAt = Date.now();
      byId("spoken").textContent = `${fill(text.spoken, { position: shown, eta: waitText(line) })} ${stockText(line)}`.trim();
    }
  }

  function showClosed({ detail }) {
    const why = detail === "sold_out" ? detail : "closed";
    byId("closed-heading").textContent = text[`${why}_heading`];
    byId("closed").textContent = text[why];
  }

  function show(state) {
    shownState = state;
    byId("unsent").hidden = state === "cookies"; // it promises a turn
    byId("call-offer").hidden = !["wait", "early", "full", "closed"].includes(state);
    for (const panel of document.querySelectorAll("[data-state]")) {
      const appears = panel.hidden && panel.dataset.state === state;
      panel.hidden = panel.dataset.state !== state;
      if (appears) byId("spoken").textContent = panel.querySelector("h1").textContent;
    }
  }

  // A browser allows sound, and asks about notifications, only after a click.
  let audio = null;
  byId("call").addEventListener("change", ({ target }) => {
    if (!target.checked) return;
    audio ??= new AudioContext();
    chime(); // so that the visitor knows the sound, and can set the volume
    window.Notification?.requestPermission();
  });

  function chime() {
    audio.resume();
    for (const [index, frequency] of [660, 880].entries()) {
      const start = audio.currentTime + index / 4;
      const [tone, volume] = [new OscillatorNode(audio, { frequency }), new GainNode(audio)];
      volume.gain.setValueAtTime(0.3, start).exponentialRampToValueAtTime(0.001, start + 0.5);
      tone.connect(volume).connect(audio.destination);
      tone.start(start);
      tone.stop(start + 0.5);
    }
  }

  function callVisitor() {
    try {
      chime();
      if (document.hasFocus() || window.Notification?.permission !== "granted") return;
      new Notification(text.pass_heading, { body: title, tag: base.href }).onclick = () => focus();
    } catch {
      // Phones leave notifications to service workers. Nothing here may cost the visitor their turn.
    }
  }

  function goOn() {
    leaving = true;
    byId("progress").value = 100;
    const calls = byId("call").checked;
    if (calls) callVisitor();
    const delay = Math.max(calls ? CHIME : 0, destination.form ? loadedAt + TIME_TO_READ - Date.now() : 0);
    const go = () => (destination.in_place ? location.reload() : location.replace(destination.next));
    if (delay > 0) setTimeout(go, delay);
    else go();
  }

  function showReason(reason) {
    Object.assign(byId("reason"), { textContent: text[`reason_${reason}`] ?? "", hidden: !reason });
  }

  function showReference({ reference = "" }) {
    if (byId("reference").textContent !== reference) byId("reference").textContent = reference; // it may be selected
    byId("reference-line").hidden = !reference;
  }

  const reasonOf = (answer) => (answer.timed_out ? "timed_out" : answer.removed ? "removed" : answer.reason);
  const join = () => void waitroom.join().catch(() => {}); // the client tries again by itself

  async function ask(endpoint, method) {
    const response = await fetch(new URL(endpoint, base), { method });
    if (!response.ok) throw new Error(`The waiting room answered ${response.status}`);
    return response.json();
  }

  // The server knows no ticket of ours. Either the browser kept it back, or it is no longer valid.
  async function findOutWhy() {
    try {
      if (!(await ask("cookies.json", "GET")).returned) return show("cookies");
      showReason("lost");
      join();
    } catch {
      waitroom.resume(lastAnswer); // which asks again in a while
      byId("offline").hidden = false;
    }
  }

  function showNoTicket(answer) {
    document.title = title;
    progress = { ...noProgress, anew: true };
    if (!answer.reason) return findOutWhy();
    // Another tab has paid. The server's page for that does not lead back to the form.
    if (answer.reason === "completed" && destination.form) return location.reload();
    showReason(reasonOf(answer));
    if (["expired", "reset"].includes(answer.reason)) join();
    else show("out");
  }

  // What both an answer and an estimate say.
  function showLine(line) {
    if (byId("message").textContent !== (line.message ?? "")) {
      Object.assign(byId("message"), { textContent: line.message ?? "", hidden: !line.message });
    }
    if (line.status !== "wait" || shownState !== "wait") document.title = title;
    if (line.status === "early") countdown(performance.now() + line.opens_in * 1000);
    if (line.status === "wait") showPosition(line);
    if (line.status === "closed") showClosed(line);
    show(line.detail && line.detail !== "sold_out" ? "refused" : line.status);
  }

  // Its countdown shows that the page is alive, even while the line stands still.
  function showEstimate(estimate) {
    const { status, position, opens_in, ttl } = estimate;
    const unplaced = status === "wait" ? !position : status === "early" && !opens_in;
    const note = unplaced ? text.eta_unplaced : status === "wait" ? text.eta_estimated : "";
    const offline = estimate.offline || !navigator.onLine;
    Object.assign(byId("asleep"), { textContent: fill(note, { time: durationText(ttl) }), hidden: !note || offline });
    byId("offline").hidden = !offline;
    showLine(estimate);
  }

  function showAnswer(answer) {
    lastAnswer = answer;
    if ([text.reason_left, text.reason_removed].includes(byId("reason").textContent)) showReason(null);
    if (answer.reason && answer.reason !== "left" && destination.form !== "repeated") showReason(reasonOf(answer));
    Object.assign(byId("login"), { href: answer.login_url ?? "", hidden: !answer.login_url });
    showLine(answer);
    if (answer.status === "pass" && !leaving) goOn();
  }

  // Out of line nothing polls, yet another tab may join. Its bar writes to the storage, which tells us.
  async function lookAgain() {
    if (!["out", "cookies"].includes(shownState)) return;
    const answer = await ask("poll", "POST").catch(() => null);
    if (answer && answer.status !== "none") waitroom.resume(answer);
  }

  // The other tabs hear of it so. This page says it already, and more exactly than the listeners below could.
  if (first.status === "none") waitroom.resume(first);

  waitroom.on("error", () => (byId("offline").hidden = false));
  waitroom.on("answer", (answer) => {
    byId("offline").hidden = byId("asleep").hidden = true;
    showReference(answer);
    if (answer.status === "none") showNoTicket(answer);
    else showAnswer(answer);
  });
  waitroom.on("progress", (progress) => progress.estimated && showEstimate(progress));
  for (const event of ["focus", "storage"]) addEventListener(event, lookAgain);
  document.addEventListener("visibilitychange", () => document.hidden || lookAgain());

  // From here on a reload is a GET of this page, and not the refused form again.
  if (destination.form) history.replaceState(null, "", new URL(`wait?${destination.query}`, base));
  // Someone who was turned away, as from a full line, and then sent here, has not given up.
  const turnedAway = firstState === "out" && destination.ticketless && first.reason !== "left" && !destination.in_place;
  if (first.status !== "none") waitroom.resume(first);
  else if (turnedAway && destination.form !== "from_elsewhere") join();
  window.waitroomPageRuns = true;
})();
