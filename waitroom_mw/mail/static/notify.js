// The form for a reminder: it follows the offer, and is sent without leaving the wait page.
(() => {
  "use strict";

  const script = document.currentScript;
  const endpoint = new URL("notify", script.src);
  let section = document.getElementById("notify");
  let loading = false;
  let registered = false;

  async function load() {
    loading = true;
    try {
      const { html } = await (await fetch(`${endpoint}?inline`)).json();
      script.insertAdjacentHTML("beforebegin", html); // a script added this way does not run
      section = document.getElementById("notify");
      follow(waitroom.state);
    } catch {
      loading = false; // the next answer tries again
    }
  }

  function follow(answer) {
    if (!section) return void (answer.notify && !loading && load());
    if (answer.status === "none") registered = false;
    // An estimate that wavers must not take the form away from someone who is filling it in.
    const inUse = registered || section.contains(document.activeElement);
    section.hidden = !answer.notify && !(inUse && answer.status === "wait");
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
    Object.assign(section.querySelector("[role=status]"), { textContent: outcome.message, hidden: false });
    form.querySelector("[name=replace]").hidden = outcome.result !== "confirm_replacement";
  }

  addEventListener("submit", submit);
  document.addEventListener("DOMContentLoaded", () => {
    waitroom.on("answer", follow);
    if (waitroom.state) follow(waitroom.state);
  });
})();
