// Keeps the dashboard fresh, and sends its forms to the HTTP API.
(() => {
  "use strict";

  const REFRESH = 2000;
  const TIMEOUT = 8000;
  const PATIENCE = 30000;
  const DOUBLE_CLICK = 1000;
  const TYPING = 2000;
  const moment = (seconds) => `${new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " ")} UTC`;
  const words = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

  const { api } = document.querySelector("main").dataset;
  const isEdited = (input) => input.value.trim() !== input.defaultValue;
  let typing = { input: null, until: 0 };
  let pointer = null;
  let freshAt = Date.now() / 1000;

  // Changes the page, and scrolls so that what is under the pointer stays there. Without a pointer, the middle stays.
  function steadily(change) {
    const { x, y } = pointer ?? { x: innerWidth / 2, y: innerHeight / 2 };
    const under = document.elementFromPoint(x, y);
    const live = under?.closest("[data-live]")?.dataset.live;
    const top = () => (live ? livePart(live) : under)?.getBoundingClientRect().top ?? 0;
    const atControl = scrollY > 0 || under?.closest("form"); // at the top, a new alert must come into view
    const before = top();
    change();
    if (atControl) scrollBy(0, top() - before);
  }

  const livePart = (name) => document.querySelector(`[data-live="${name}"]`);
  const show = (output, value, className = "") => steadily(() => Object.assign(output, { value, className }));

  function renew(old, part) {
    const input = old.querySelector("input");
    if (input && (isEdited(input) || (input === typing.input && Date.now() < typing.until))) return;
    if (old.isEqualNode(part) || old.querySelector("button:active")) return; // or the click would be lost
    const focused = input === document.activeElement;
    old.replaceWith(part);
    if (!focused) return;
    part.querySelector("input").focus({ preventScroll: true });
    part.querySelector("input").select(); // so that the next key does not add a digit to a value that nobody chose
  }

  function markStale(cause) {
    const since = document.querySelector(".room") ? ` These figures are old: they are from ${moment(freshAt)}.` : "";
    const notice = document.getElementById("stale");
    const text = cause ? `${cause}${since}` : "";
    if (notice.textContent !== text) Object.assign(notice, { textContent: text, hidden: !cause });
    document.body.classList.toggle("stale", Boolean(cause));
    if (!cause) freshAt = Date.now() / 1000;
  }

  async function refresh() {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT) }).catch(() => null);
    if (response?.status === 401) return location.reload();
    const html = (await response?.text().catch(() => "")) ?? "";
    const fresh = new DOMParser().parseFromString(html, "text/html").querySelectorAll("[data-live]");
    if (!fresh.length) return steadily(() => markStale("The app does not answer."));
    if (![...fresh].every((part) => livePart(part.dataset.live))) return location.reload(); // it was opened in an outage
    steadily(() => {
      markStale(response.ok ? "" : "The app cannot reach Redis.");
      for (const part of fresh) renew(livePart(part.dataset.live), part);
    });
  }

  // Returns the API's answer, or throws an error whose message is for the operator.
  async function ask(url, method = "GET", body = null, headers = {}) {
    const signal = method === "GET" ? null : AbortSignal.timeout(PATIENCE); // a story may take minutes
    const response = await fetch(url, { method, body, headers, signal }).catch(() => null);
    const answer = await response?.json().catch(() => undefined);
    if (response?.ok && answer !== undefined) return answer;
    if (response?.status === 401) throw new Error("You are signed out, so nothing was done. Sign in again.");
    if (typeof answer?.error === "string") throw new Error(answer.error);
    const cause = response ? `The app gave no proper answer (status ${response.status}).` : "The app cannot be reached.";
    throw new Error(`${cause} ${method === "GET" ? "Try again." : "Check whether the change was made before you try again."}`);
  }

  const STANDINGS = {
    present: "is in line",
    away: "is away, and keeps their place for now",
    inside: "is inside",
    lapsed: "fell silent inside, and goes to the front on their return",
    completed: "has completed their visit",
    left: "has left",
    removed: "had their visit ended by an operator",
    expired: "no longer has a place or a pass",
  };

  const unknownVisit = (id) => new Error(`No visit is known as "${id}". It may be mistyped, or long over.`);

  function describeVisit({ id, reference, room, state, position, expires_in, joined_at, admitted_at }) {
    if (state === "unknown") throw unknownVisit(id);
    const lines = [
      `${reference} ${STANDINGS[state]}${position ? `, at position ${position.toLocaleString("en")}` : ""}.`,
      `Joined: ${joined_at ? moment(joined_at) : "not recorded"}`,
      admitted_at && `Admitted: ${moment(admitted_at)}`,
      expires_in && `Time left: ${Math.round(expires_in)} s`,
      `Visit ${id} in ${room}`,
    ];
    return lines.filter(Boolean).join("\n");
  }

  // Returns the visit, from whichever room has it, and its address in the API. Returns null for an unknown one.
  async function findVisit(id) {
    if (/^\.*$|\//.test(id)) throw unknownVisit(id); // as a path, it would name another call
    const visit = await ask(`${api}visits/${encodeURIComponent(id)}`);
    if (visit.state === "unknown") return null;
    return { visit, url: `${api}rooms/${visit.room.split(".")[0]}/visits/${visit.id}` };
  }

  // The story may take a while, and a feature may still have it when the line has forgotten the visit.
  async function showVisit(id, found, output) {
    const shown = found ? describeVisit(found.visit) : "Looking…";
    const urlAt = (desk) => `${api}rooms/${desk.closest("[data-room]").dataset.room}/visits/${encodeURIComponent(id)}`;
    show(output, shown);
    for (const url of found ? [found.url] : [...document.querySelectorAll(".desk")].map(urlAt)) {
      const { story } = await ask(`${url}/story`);
      if (output.value !== shown) return; // the operator has gone on to something else
      if (story.length) return show(output, (found ? [shown, "", ...story] : story).join("\n"));
    }
    if (!found) throw unknownVisit(id);
  }

  function describe(answer, button) {
    const { outcome, changed, ...rest } = answer ?? {};
    if (outcome && "settings" in rest) return outcome;
    if ("id" in rest && "state" in rest) return [outcome, describeVisit(rest)].filter(Boolean).join("\n");
    const facts = Object.entries(rest).filter(([, value]) => value !== null);
    const lines = [outcome, ...facts.map(([name, value]) => `${words(name)}: ${value}`)].filter(Boolean);
    return lines.join("\n") || `"${button.textContent}" has run, and reports nothing.`;
  }

  // A form keeps its key until it has an answer or is edited, so trying again after a failure adds no stock twice.
  const keys = new WeakMap();

  function keyOf(form) {
    if (!keys.has(form)) keys.set(form, crypto.getRandomValues(new Uint32Array(4)).join("-"));
    return keys.get(form);
  }

  // Only the settings that differ from what was shown are sent, so that the others do not become overrides.
  function fieldsOf(button, method) {
    const inputs = [...button.form.querySelectorAll("input")];
    if (method === "PATCH") return inputs.filter(isEdited);
    return method === "POST" ? inputs : [];
  }

  const translationsIn = (part) => [...part.querySelectorAll("input[lang]")].filter(isEdited);

  // Visitors get a translation in any language if there is no message, and an empty one takes the message down.
  function checkMessage(form, path) {
    const { message } = form.elements;
    if (!message || message.value.trim()) return;
    if (translationsIn(form).length || path === "announce") throw new Error("Type the message first. Nothing was sent.");
  }

  function quoteMessage(form) {
    const { message } = form.elements;
    const translations = translationsIn(form).map((it) => `\nIn ${it.lang}: ${it.value}`);
    return message?.value ? `\n\nMessage: ${message.value}${translations.join("")}` : "";
  }

  // Only the server knows what a setting would do, and whether it still is what these fields showed. With `ask`, it
  // holds back a doubtful change and gives the question. Returns the API's answer, or null if the operator declines.
  async function sendSettings(send, inputs) {
    const seen = inputs.map((it) => [`seen.${it.name}`, it.defaultValue || it.placeholder]);
    const query = `?${new URLSearchParams([["ask", 1], ...seen])}`;
    for (let agreed; ; ) {
      const answer = await send(query); // again after each question, which may have been open for long
      if (!answer.question) return answer;
      if (answer.question === agreed) return await send("");
      if (!confirm(answer.question)) return null;
      agreed = answer.question;
    }
  }

  // Returns whether a change was sent. Throws an error whose message is for the operator.
  async function call(button, output) {
    const { form } = button;
    const { room } = form.closest("[data-room]").dataset;
    const [method, path] = button.dataset.call.split(" ");
    let url = `${api}rooms/${room}/${path}`;
    let question = button.dataset.confirm;
    if (path.includes("{id}")) {
      const id = form.elements.id.value.trim();
      const found = await findVisit(id);
      if (method === "GET") return await showVisit(id, found, output);
      if (!found) throw unknownVisit(id);
      url = found.url + path.split("{id}")[1];
      question = question.replace("{visitor}", () => `${found.visit.reference} in ${found.visit.room}`);
    }
    checkMessage(form, path);
    if (question && !confirm(question + quoteMessage(form))) return false;

    const inputs = fieldsOf(button, method);
    const sent = inputs.map((it) => [it.name, it.value]);
    const body = method === "DELETE" ? null : new URLSearchParams(sent);
    const send = (query) => ask(url + query, method, body, { "Idempotency-Key": keyOf(form) });
    const reverted = button.closest("tr")?.querySelectorAll("input") ?? [];
    const ofSettings = path.startsWith("settings");
    const answer = await (ofSettings ? sendSettings(send, [...inputs, ...reverted]) : send(""));
    if (ofSettings && !answer) return false;
    keys.delete(form);
    // A setting or a message is spent once it is sent, unless the operator has typed on.
    const spent = method === "PATCH" || form.elements.message ? inputs.filter((it, n) => it.value === sent[n][1]) : [];
    for (const input of [...spent, ...reverted]) {
      input.value = input.defaultValue;
      input.classList.remove("edited");
      if (input === typing.input) typing.until = 0;
    }
    await refresh();
    // What an earlier action led to may no longer hold.
    for (const earlier of document.querySelectorAll("details output, .doubt output")) show(earlier, "");
    show(output, describe(answer, button), answer?.changed === false ? "unchanged" : "");
    return true;
  }

  // The latest press. The same one is ignored while it runs, and for a moment after a change, unless something is typed.
  let last = null;

  async function press(button) {
    const { form } = button;
    const repeats = last?.form === form && last.call === button.dataset.call && Date.now() < last.until;
    if (repeats || !form.reportValidity()) return;
    const mine = (last = { form, call: button.dataset.call, until: Infinity });
    const output = form.querySelector("output");
    const changed = await call(button, output).catch((error) => show(output, error.message, "failed"));
    mine.until = changed ? Date.now() + DOUBLE_CLICK : 0;
  }

  // A click on the list of those inside.
  function lookUp(button) {
    const form = button.closest(".desk").querySelector("form");
    form.elements.id.value = button.dataset.visit;
    last = null;
    press(form.querySelector("button"));
  }

  for (const type of ["pointermove", "pointerdown"]) document.addEventListener(type, ({ x, y }) => (pointer = { x, y }));
  document.addEventListener("input", ({ target: input }) => {
    typing = { input, until: Date.now() + TYPING };
    last = null;
    keys.delete(input.form);
    if (input.closest(".settings")) input.classList.toggle("edited", isEdited(input));
  });
  document.addEventListener("click", (event) => {
    // Folded text would be sent unseen, perhaps with another message.
    const fold = event.target.closest(".translations[open] > summary");
    if (fold && translationsIn(fold.parentElement).length) event.preventDefault();
    const { visit, call } = event.target.dataset ?? {};
    if (!visit && !call) return;
    event.preventDefault();
    if (event.detail > 1) return; // the second half of a double click, on whichever button it lands
    (visit ? lookUp : press)(event.target);
  });

  const keepFresh = () => setTimeout(() => refresh().finally(keepFresh), REFRESH);
  keepFresh();
})();
