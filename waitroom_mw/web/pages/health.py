"""The answer to a probe. Anyone may ask, so it has no figures and no names."""

from collections.abc import Sequence

import anyio

from waitroom_mw.room import Room
from waitroom_mw.web.pages.values import Response
from waitroom_mw.web.read.request import SAFE_METHODS, Request

FULL_POOLS = "waitroom_mw.full_pools"
"""In the lifespan's state: the gateway's function that names its exhausted pools of connections."""
PATIENCE = 0.25  # seconds; well within the 1 s that Kubernetes gives a probe


async def serve_health(rooms: Sequence[Room], request: Request) -> Response:
    """Give 200 in an outage too: restarting the workers would not bring Redis back, and they can go on."""
    if request.method not in SAFE_METHODS:
        return Response.error(405, "use GET", [(b"allow", b"GET, HEAD")])
    health: dict[str, object] = {"status": "ok", "store": await _store_state(rooms)}
    if any(room.line.by_request for room in rooms):
        health["holds_requests"] = True  # for `waitroom doctor`, since such a room marks no response
    if full := request.scope.get("state", {}).get(FULL_POOLS, list)():
        health |= {"status": "busy", "full_pools": full}
    return Response.json(health)


async def _store_state(rooms: Sequence[Room]) -> str:
    """Go by what the worker's own calls have found, so that probes add no load to Redis."""
    if not rooms:
        return "unused"
    first = rooms[0].line.client
    if not (first.view.snapshot.epoch or first.offline):  # without lifespan, a probe may be the first request
        with anyio.move_on_after(PATIENCE):
            await first.flush()
    reached = first.view.snapshot.epoch and not any(room.line.client.offline for room in rooms)
    return "up" if reached else "down"
