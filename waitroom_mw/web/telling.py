"""The answer of docs/protocol.md. Its numbers are formatted by hand: an encoder takes a tenth of a poll."""

import json

from waitroom_mw.queue import pacing
from waitroom_mw.queue.protocol import Full, Pass, Reason, Wait
from waitroom_mw.web.gate import Gate, Standing

to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def tell(gate: Gate, standing: Standing) -> tuple[str, float | None, str]:
    """The status, the TTL, and the members of the JSON answer but for the ticket."""
    answer, view = standing.answer, gate.line.view
    status, ttl, members = "none", None, ""
    if type(answer) is Wait:
        status, ttl, position = "wait", answer.ttl / 1000, answer.position
        if position:
            waiting, eta = max(view.snapshot.waiting, position), view.outlook.eta(position)
            members = f',"position":{position},"waiting":{waiting},"eta":{eta or "null"}'
        else:
            members = ',"position":null,"waiting":null,"eta":null'
    elif type(answer) is Pass:
        settings = gate.line.settings
        longest = settings.idle_timeout[1] * 1000
        left = answer.lease if answer.lease > max(0, answer.stay) + longest else answer.stay  # on hold?
        status, ttl = "pass", pacing.heartbeat_ttl(settings, view.snapshot.idle_timeout or round(longest))
        members = f',"expires_in":{max(0, left) / 1000:.1f}'
    elif type(answer) is Full:
        status, ttl = "full", gate.line.settings.poll_interval[1]
    if ttl:
        members += f',"ttl":{ttl}'
    if standing.earlier is not None:
        members += f',"reason":"{Reason(standing.earlier).name.lower()}"'
    return status, ttl, f'"status":"{status}","room":"{gate.name}"{members}'
