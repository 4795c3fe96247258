// Keeps the dashboard fresh, and sends its forms to the HTTP API.
(() => {
  "use strict";

  const REFRESH = 2000;
  const TIMEOUT = 8000;
  const edited = (input) => input.value !== input.defaultValue;

  function inUse(part) {
    const inputs = [...part.querySelectorAll("input")];
    return inputs.includes(document.activeElement) || inputs.some(edited);
  }

  async function refresh() {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT) }).catch(() => null);
    if (response?.status === 401) return location.reload();
    const html = (await response?.text().catch(() => "")) ?? "";
    const fresh = new DOMParser().parseFromString(html, "text/html").querySelectorAll("[data-live]");
    document.getElementById("unreachable").hidden = fresh.length > 0;
    for (const part of fresh) {
      const old = document.querySelector(`[data-live="${part.dataset.live}"]`);
      if (!old) return location.reload(); // the page was opened during an outage
      if (!inUse(old) && !old.isEqualNode(part)) old.replaceWith(part);
    }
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
  const moment = (seconds) => `${new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " ")} UTC`;

  function describeVisit({ id, reference, room, state, position, expires_in, joined_at, admitted_at }) {
    if (state === "unknown") throw new Error(`No visit is known as "${id}". It may be mistyped, or long over.`);
    const lines = [
      `${reference} ${STANDINGS[state]}${position ? `, at position ${position.toLocaleString("en")}` : ""}.`,
      `Joined: ${joined_at ? moment(joined_at) : "not recorded"}`,
      admitted_at && `Admitted: ${moment(admitted_at)}`,
      expires_in && `Time left: ${Math.round(expires_in)} s`,
      `Visit ${id} in ${room}`,
    ];
    return lines.filter(Boolean).join("\n");
  }

  // The story may take a while, and a journal still has it when the line has forgotten the visit.
  async function showVisit(visit, url, output) {
    const known = visit.state !== "unknown";
    const shown = known ? describeVisit(visit) : "Looking…";
    Object.assign(output, { value: shown, className: "" });
    const { story, error } = await (await fetch(`${url}/story`)).json();
    if (output.value !== shown) return; // the operator has gone on to something else
    if (error) throw new Error(error);
    if (!story.length) output.value = describeVisit(visit);
    else output.value = (known ? [shown, "", ...story] : story).join("\n");
  }

  function describe(answer) {
    if ("settings" in answer) return "Done.";
    if ("id" in answer && "state" in answer) return describeVisit(answer);
    const known = Object.entries(answer).filter(([, value]) => value !== null);
    return known.map(([name, value]) => `${name}: ${value}`).join("\n");
  }

  async function call(button) {
    const { form } = button;
    if (!form.reportValidity() || (button.dataset.confirm && !confirm(button.dataset.confirm))) return;
    const [method, pattern] = button.dataset.call.split(" ");
    const path = pattern.replace(/{(\w+)}/, (_, name) => encodeURIComponent(form.elements[name].value.trim()));
    // Only edited settings are sent, so that the others do not become overrides.
    const inputs = [...form.querySelectorAll("input")].filter((input) => method !== "PATCH" || edited(input));
    const body = method.startsWith("P") ? new URLSearchParams(inputs.map((it) => [it.name, it.value])) : null;
    const output = form.querySelector("output");
    try {
      const response = await fetch(form.closest("[data-api]").dataset.api + path, { method, body });
      const answer = await response.json();
      if (!response.ok) throw new Error(answer.error);
      if (pattern === "visits/{id}" && method === "GET") return await showVisit(answer, response.url, output);
      if (method === "PATCH") form.reset();
      document.activeElement.blur();
      await refresh();
      Object.assign(output, { value: describe(answer), className: "" });
    } catch (error) {
      Object.assign(output, { value: error.message, className: "failed" });
    }
  }

  // A click on the list of those inside.
  function lookUp(button) {
    const form = button.closest(".desk").querySelector("form");
    form.elements.id.value = button.dataset.visit;
    call(form.querySelector("button"));
  }

  document.addEventListener("click", (event) => {
    if (event.target.dataset?.visit) return lookUp(event.target);
    if (!event.target.dataset?.call) return;
    event.preventDefault();
    call(event.target);
  });

  const keepFresh = () => setTimeout(() => refresh().finally(keepFresh), REFRESH);
  keepFresh();
})();
