// The client of one room: it polls while the visitor waits, and sends heartbeats while they are inside.

const LONGEST_BACK_OFF = 15;
const EXPIRING_BEFORE = 30; // seconds before max_stay
const OVERDUE_AFTER = 2; // seconds that a heartbeat's answer may take
const RECHECK_SESSIONS = 5; // seconds between heartbeats, at most, while the app cannot reach its sessions
const NEXT = { pass: "alive", wait: "poll", early: "poll", challenge: null, none: null }; // to send, by status
const IN_LINE = ["wait", "early", "closed"];

function createClient(base, mayUseWorker) {
  const tickets = createTicketStore(base);
  const startWorker = workerStarter(base, mayUseWorker && !tickets.needed);
  const alarm = createAlarm(startWorker);
  const events = new EventTarget();
  const tellTabs = linkTabs(base, () => IN_LINE.includes(client.state.status) && quietly("poll"));
  let queue = Promise.resolve();
  let answeredAt = 0;
  let failures = 0;
  let warned = false;
  let solving = false;
  let sleep = null; // the latest, if that answer had a board

  const client = {
    state: null, // the latest answer
    progress: null, // where the visitor stands, by that answer or by an estimate since
    lastAction: null, // what that answered
    error: null, // of the latest request, if it failed
    givenTicket: false, // the server says that this page came with one
    hadTicket: false, // a ticket has come back to the server from this page
    headers: tickets.headers,
    keepTicket: tickets.keep,
    on,
    send,
    accept,
    recheck,
    surelyInside,
  };

  function emit(name, detail) {
    events.dispatchEvent(new CustomEvent(name, { detail }));
    document.dispatchEvent(new CustomEvent(`waitroom:${name}`, { detail }));
  }

  function on(name, listener) {
    const wrapped = (event) => listener(event.detail);
    events.addEventListener(name, wrapped);
    return () => events.removeEventListener(name, wrapped);
  }

  function post(action, headers) {
    return fetchJson(new URL(action, base), { method: "POST", headers: { ...tickets.headers(), ...headers } });
  }

  // One request at a time, so that answers cannot overtake each other.
  function send(action, solution) {
    const result = queue.then(async () => {
      sleep?.stop();
      try {
        const answer = await post(action, solution && { "Waitroom-Solution": solution });
        // With cookies blocked, going in at once would only lead to the next challenge.
        const confirm = solution && answer.status === "pass" && !tickets.needed;
        return accept(confirm ? await post("poll") : answer, action);
      } catch (error) {
        retryLater(action);
        emit("error", (client.error = error));
        throw error;
      }
    });
    queue = result.catch(() => {});
    return result;
  }

  const quietly = (action, solution) => void send(action, solution).catch(() => {});

  function retryLater(action) {
    const { status, ttl } = client.state ?? {};
    const backOff = Math.min(LONGEST_BACK_OFF, 2 ** failures++) * (0.5 + Math.random() / 2);
    // A holder has only the idle timeout to get through in.
    const delay = status === "pass" ? Math.min(backOff, ttl) : backOff;
    // A heartbeat may have been queued behind the join that put the visitor in line.
    alarm.set(delay, () => quietly(action === "alive" ? (NEXT[status] ?? action) : action));
  }

  async function solve(challenge) {
    if (solving) return;
    solving = true;
    try {
      quietly("join", await solveChallenge(challenge, base, startWorker));
    } catch (error) {
      alarm.set(LONGEST_BACK_OFF, () => quietly("join"));
      emit("error", error);
    }
    solving = false;
  }

  function accept({ ticket, ...answer }, action = null) {
    tickets.keep(ticket);
    const before = client.state?.status;
    // One who keeps a place in a closed room polls, since a join would replace a ticket that has been ended.
    const next = answer.status === "closed" && answer.reference ? "poll" : NEXT[answer.status];
    Object.assign(client, { state: answer, lastAction: action, error: null });
    client.hadTicket ||= Boolean(next) && ["alive", "poll"].includes(action);
    if (!IN_LINE.includes(answer.status)) client.progress = null;
    [answeredAt, failures] = [Date.now(), 0];
    const askAgain = () => (sleep?.stop(), quietly(next ?? "join"));
    const unplaced = answer.status === "wait" && !answer.position; // as from a busy worker, or in an outage
    sleep?.stop();
    if (answer.board) sleep = createSleep(answer, { boardUrl: new URL("board", base), alarm, tell, poll: askAgain });
    else if (!unplaced) sleep = null;
    if (next === null) alarm.set(null);
    else alarm.set(answer.sessions_down ? Math.min(answer.ttl, RECHECK_SESSIONS) : answer.ttl, askAgain);
    if (answer.status === "challenge") solve(answer);

    tellTabs(answer);
    emit("answer", answer);
    if (answer.status !== before) emit(answer.status, answer);
    const expiring = answer.status === "pass" && answer.expires_in <= EXPIRING_BEFORE + answer.ttl;
    if (expiring && !warned) emit("expiring", answer);
    warned = expiring;

    const { position = null, waiting = null } = (unplaced && client.progress) || answer;
    if (sleep) sleep.start(answer.ttl);
    else if (IN_LINE.includes(answer.status)) tell({ ...answer, position, waiting, estimated: Boolean(answer.estimated) });
    return answer;
  }

  function tell(progress) {
    emit("progress", (client.progress = progress));
  }

  // Something has happened that may have begun or ended a visit.
  function recheck() {
    answeredAt = 0;
    quietly("alive");
  }

  function surelyInside() {
    const { status, ttl, expires_in, sessions_down } = client.state ?? {};
    if (sessions_down) return false;
    const age = (Date.now() - answeredAt) / 1000;
    return status === "pass" && !client.error && navigator.onLine && age < Math.min(ttl + OVERDUE_AFTER, expires_in);
  }

  return client;
}
