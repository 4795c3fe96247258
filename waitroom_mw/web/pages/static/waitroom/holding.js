// A form that is held until its visitor is inside. It says why, and can be cancelled.

const QUIET_FOR = 500; // a check that is over by then needs no words

const mayBeInside = ({ state }) => !state || state.status === "pass";
// Where our requests are forbidden a form goes as if we were not there, unless it is known to have no pass.
const goesUnchecked = (client, setup) => setup.blocked() && mayBeInside(client);

function holdForm({ form, submitter, url, ofEarlierVisit, send }, client, setup, notices) {
  let active = true;
  let quiet = true;
  let checked = false; // whether an answer has come since the submit
  let joined = false; // whether it has had a place since then
  let reason = ""; // the name of the text that says why the pass is gone
  let question = null; // the name of the text that says why we do not go on unasked

  const warn = (event) => (event.preventDefault(), (event.returnValue = true));
  const timer = setTimeout(() => ((quiet = false), update()), QUIET_FOR);
  const stops = [setup.watch(update), client.on("answer", hear), client.on("progress", update)];
  addEventListener("beforeunload", warn);

  function cancel() {
    active = false;
    clearTimeout(timer);
    stops.forEach((stop) => stop());
    removeEventListener("beforeunload", warn);
    notices.hide("form");
  }

  function go() {
    cancel();
    if (form.isConnected) send();
    else notices.show("form", { text: setup.text("not_sent"), buttons: { notice_close: cancel } });
  }

  function hear(answer) {
    checked = true;
    joined ||= answer.status !== "none";
    if (answer.timed_out) reason = "reason_timed_out";
    else if (answer.status === "none" && answer.reason !== "left") reason ||= `reason_${answer.reason ?? "lost"}`;
    update();
  }

  // A form that came after the completion, as on a receipt, begins a second purchase.
  // An older one may repeat the first.
  function mayRejoin(answer) {
    if (!answer.reason) return client.hadTicket;
    return !endedByVisitor(answer) || (answer.reason === "completed" && !ofEarlierVisit && !joined);
  }

  async function regain(action) {
    question = null;
    const isUsable = (pass) => !active || !pass.sessions_down;
    const answer = await followLine(client, action, (gone) => active && mayRejoin(gone), isUsable);
    if (!active) return;
    if (answer.status === "pass" || !answer.reason) return go();
    question = answer.removed ? "reason_removed" : answer.reason === "left" ? "visit_moved" : "visit_complete";
    update();
  }

  function describe({ status, position, eta, paused, detail }) {
    if (paused || ["closed", "early", "full"].includes(status)) {
      const why = detail === "sold_out" ? detail : detail || status === "full" ? "refused" : "closed";
      return [setup.text(`holding_${why}`), setup.text("holding_kept")];
    }
    if (status !== "wait" || !position) return [setup.text(reason), setup.text("holding")];
    const estimate = eta && setup.text(eta < 60 ? "holding_soon" : "holding_eta", { minutes: Math.round(eta / 60) });
    return [setup.text(reason), setup.text("holding_position", { position }), estimate];
  }

  function show(sentences, proceed, note) {
    const text = sentences.filter(Boolean).join(" ");
    notices.show("form", { text, note, buttons: { holding_cancel: cancel, ...proceed }, form });
  }

  function update() {
    if (!active) return;
    if (!form.isConnected || (!question && (goesUnchecked(client, setup) || !setup.protects(url)))) return go();
    if (quiet) return;
    if (question) return show([setup.text(question), setup.text("not_sent")], { join_and_send: () => regain("join") });
    const answered = checked && !client.error;
    if (answered && !client.state.sessions_down) {
      const standing = client.progress ?? client.state;
      return show(describe(standing), {}, standing.message);
    }
    // Without a pass the form is refused, and what was typed is gone. Only an answer shows that the pass has lasted.
    const unreachable = [setup.text("holding_unreachable")];
    if (!mayBeInside(client) && !setup.blocked()) return show(unreachable, {});
    show(unreachable, { send_anyway: go }, answered ? "" : setup.text("holding_risk"));
  }

  regain("poll");
  return { form, submitter, cancel, isActive: () => active };
}
