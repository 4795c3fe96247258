"""The answer of docs/protocol.md. Its numbers are formatted by hand: an encoder takes a tenth of a poll."""

import json

from waitroom_mw.queue import pacing
from waitroom_mw.queue.protocol import Full, Pass, Reason, Wait
from waitroom_mw.web.gate import Gate
from waitroom_mw.web.standing import Refusal, Standing

to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def tell(gate: Gate, standing: Standing) -> tuple[str, float | None, str]:
    """The status, the TTL, and the members of the JSON answer but for the ticket."""
    answer, line = standing.answer, gate.line
    status, ttl, members = "none", None, ""
    if type(answer) is Wait:
        ttl, (status, members) = answer.ttl / 1000, _waiting(gate, answer.position)
    elif type(answer) is Pass:
        settings = line.settings
        timeout = line.view.snapshot.idle_timeout or round(settings.idle_timeout[1] * 1000)
        if answer.fresh:  # its first lease may be a short one
            timeout = min(timeout, answer.lease)
        status, ttl = "pass", pacing.heartbeat_ttl(settings, timeout)
        members = f',"expires_in":{pacing.expires_in(settings, answer):.1f}'
    elif type(answer) is Full:
        status, ttl = "full", line.settings.poll_interval[1]
    elif type(answer) is Refusal:
        status, ttl = answer.status, answer.ttl
        members = "".join(f',"{name}":{to_json(value)}' for name, value in answer.members.items())
    if ttl:
        members += f',"ttl":{ttl}'
        document = line.exchange.document
        message = document.closed_message if status == "closed" else document.message
        if message and status != "pass" and ',"message":' not in members:
            members += f',"message":{to_json(message)}'
    if standing.earlier == Reason.TIMED_OUT:
        members += ',"reason":"expired","timed_out":true'
    elif standing.earlier is not None:
        members += f',"reason":"{Reason(standing.earlier).name.lower()}"'
    return status, ttl, f'"status":"{status}","room":"{gate.name}"{members}'


def _waiting(gate: Gate, position: int) -> tuple[str, str]:
    phase, view = gate.line.phase, gate.line.view
    if phase == "closed":
        return phase, ""
    if phase == "early":
        opens_at = gate.line.settings.opens_at or 0
        return phase, f',"opens_at":{opens_at},"opens_in":{max(0, opens_at - view.seconds()):.1f}'
    if not position:
        return "wait", ',"position":null,"waiting":null,"eta":null'
    members = f',"position":{position},"waiting":{max(view.snapshot.waiting, position)}'
    if phase == "paused":
        return "wait", members + ',"eta":null,"paused":true'
    eta = estimate(gate, position)
    members += f',"eta":{eta or "null"}'
    for feature in gate.members:
        members += feature.members(gate, eta)
    return "wait", members


def estimate(gate: Gate, position: int) -> int | None:
    ahead = position
    for feature in gate.returning:
        ahead += feature.returning(gate, position)
    return gate.line.view.estimator.eta(ahead)
