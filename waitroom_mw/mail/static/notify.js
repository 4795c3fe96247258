// The form for a reminder: it follows the offer, and is sent without leaving the wait page.
(() => {
  "use strict";

  const FIRST_PAUSE = 2000;
  const LONGEST_PAUSE = 60_000;
  const script = document.currentScript;
  const endpoint = new URL("notify", script.src);
  let section = document.getElementById("notify");
  let loaded = null; // the request for the form, which also says whether this place has a reminder
  let registered = false;
  let offered = false; // by the latest answer that had a position
  let timer;

  async function load() {
    const { html, message } = await (await fetch(`${endpoint}?inline`)).json();
    if (message && !registered) {
      registered = true;
      insert(html);
      say(message);
      watch(LONGEST_PAUSE);
    }
    return html;
  }

  // A reminder can end elsewhere: by the link in the mail, or because the address is refused.
  function watch(pause) {
    clearTimeout(timer);
    const mine = setTimeout(async () => {
      if (!registered || document.hidden) return;
      let ended = null;
      try {
        ({ ended } = await (await fetch(`${endpoint}?inline`)).json());
      } catch {
        // The next look tries again.
      }
      if (timer !== mine) return;
      if (typeof ended !== "string") return watch(Math.min(LONGEST_PAUSE, 2 * pause || FIRST_PAUSE));
      registered = false;
      say(ended);
      show();
    }, pause);
    timer = mine;
  }

  function insert(html) {
    if (!section) script.insertAdjacentHTML("beforebegin", html); // a script added this way does not run
    section = document.getElementById("notify");
  }

  function say(message) {
    section.querySelector("#notify-offer").hidden = Boolean(message); // its promise may no longer hold
    return Object.assign(section.querySelector("[role=status]"), { textContent: message, hidden: !message });
  }

  async function follow(answer) {
    if (answer.status !== "wait" || answer.position) offered = Boolean(answer.notify);
    if (answer.status === "none") {
      [loaded, registered] = [null, false];
      if (section) say("");
    }
    show();
    if (answer.status !== "wait") return;
    try {
      const html = await (loaded ??= load());
      if (answer.notify) insert(html);
    } catch {
      loaded = null; // the next answer tries again
    }
    show();
  }

  function show() {
    if (!section) return;
    // An estimate that wavers must not take the form away from someone who is filling it in.
    const said = !section.querySelector("[role=status]").hidden;
    const inUse = registered || said || section.contains(document.activeElement);
    const waiting = (waitroom.progress ?? waitroom.state).status === "wait";
    section.hidden = !waiting || !(offered || inUse);
    section.querySelector("form").hidden = false;
  }

  async function submit(event) {
    const { target: form, submitter } = event;
    if (!section?.contains(form)) return;
    event.preventDefault();
    const body = new URLSearchParams(new FormData(form, submitter));
    body.set("next", location.pathname + location.search + location.hash);
    let outcome = { message: form.dataset.failed };
    try {
      outcome = await (await fetch(endpoint, { method: "POST", body })).json();
    } catch {
      // The visitor is told to try again.
    }
    registered ||= ["registered", "already_registered"].includes(outcome.result);
    watch(FIRST_PAUSE);
    form.querySelector("[name=replace]").hidden = outcome.result !== "confirm_replacement";
    say(outcome.message ?? form.dataset.failed).scrollIntoView(); // with the form below it
  }

  addEventListener("submit", submit);
  document.addEventListener("visibilitychange", () => watch(0));
  document.addEventListener("DOMContentLoaded", () => {
    waitroom.on("answer", follow);
    waitroom.on("progress", show);
    if (waitroom.state) follow(waitroom.state);
  });
})();
