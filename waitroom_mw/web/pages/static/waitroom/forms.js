// Decides for each submit whether it goes, is held, or repeats one that is on its way.

function guardForms(client, setup, notices) {
  const submitterOf = trackSubmitters();
  const requests = trackRequests(client, () => held?.isActive() || notices.hide("form"));
  const seenWithPass = new WeakSet();
  let held = null;
  let releasing = false;

  function release(form, submitter) {
    notices.hide("form");
    releasing = true;
    try {
      submitAgain(form, submitter);
    } finally {
      releasing = false;
    }
  }

  // We cannot tell a slow answer from a download or a press of Stop, so the visitor decides.
  function offerRepeat(form, send) {
    const buttons = { notice_close: () => notices.hide("form"), send_again: send };
    notices.show("form", { text: setup.text("already_sent"), buttons, form });
  }

  function mayGo() {
    const { status, reason } = client.state ?? {};
    const nothingToRegain = status === "none" && !reason && !client.hadTicket;
    return client.surelyInside() || nothingToRegain || goesUnchecked(client, setup);
  }

  // This runs before the page's own listeners, so that they see each submit once.
  function onSubmit(event) {
    const [form, submitter] = [event.target, submitterOf(event)];
    const { method, url } = destinationOf(form, submitter);
    const fields = fieldsOf(form, submitter);
    const protects = () => setup.protects(url, method, fields);
    if (method === "dialog" || !protects()) return;
    if (releasing) return void requests.note(event);

    if (held?.isActive() && held.form === form && held.submitter === submitter) return swallow(event);
    held?.cancel();
    const first = method !== "get" && requests.pending(form);
    if (!first && mayGo()) return void requests.note(event);

    swallow(event);
    const send = () => release(form, submitter);
    if (!first) {
      const submit = { form, submitter, url, ofEarlierVisit: seenWithPass.has(form), send };
      held = holdForm(submit, client, { ...setup, protects }, notices);
    } else if (event.timeStamp - first.timeStamp > DOUBLE_CLICK) {
      offerRepeat(form, send);
    }
  }

  client.on("answer", ({ status }) => {
    if (status === "pass") for (const form of document.forms) seenWithPass.add(form);
  });
  addEventListener("submit", onSubmit, { capture: true });
  addEventListener("pagehide", () => (held?.cancel(), notices.hide("form")));
}

function swallow(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}
