"""Our endpoints, under `{url_prefix}/{room}/`."""

from collections.abc import Awaitable

from starlette.types import Send

from waitroom_mw.queue.protocol import Intent, Pass, Reason
from waitroom_mw.web.answers import (
    NO_STORE,
    cors,
    redirect,
    respond,
    respond_asset,
    respond_error,
    respond_json,
)
from waitroom_mw.web.assets import ASSETS
from waitroom_mw.web.door import Door
from waitroom_mw.web.gate import ACT, POLL
from waitroom_mw.web.page import plain_page
from waitroom_mw.web.request import SAFE_METHODS, Request
from waitroom_mw.web.script_setup import serve_script_setup
from waitroom_mw.web.standing import Arrival
from waitroom_mw.web.trip import sends_ticket_cookie, trip_in_query

ACTIONS = frozenset({"join", "poll", "alive", "complete", "leave"})
_ENDINGS = {"complete": Reason.COMPLETED, "leave": Reason.LEFT}
_PREFLIGHT = [
    (b"access-control-allow-methods", b"POST"),
    (b"access-control-allow-headers", b"Waitroom-Ticket, Waitroom-Solution, Content-Type"),
    (b"access-control-max-age", b"7200"),
]


def serve_endpoint(door: Door | None, endpoint: str, request: Request, send: Send) -> Awaitable[None]:
    if door and request.method == "POST" and endpoint in ACTIONS:
        return _act(door, endpoint, request, send)
    return _serve_other(door, endpoint, request, send)


async def not_found(request: Request, send: Send) -> None:
    if request.method == "WEBSOCKET":
        return await send({"type": "websocket.close"})
    if request.wants_html:
        body, headers = plain_page().render_not_found(request)
        return await respond(request, send, 404, body, [*headers, NO_STORE])
    return await respond_error(request, send, 404, "no such room")


async def _serve_other(door: Door | None, endpoint: str, request: Request, send: Send) -> None:
    if door is None or request.method == "WEBSOCKET":
        await not_found(request, send)
    elif request.method == "OPTIONS":
        await respond(request, send, 200, b"", [*cors(door.gate.site, request), *_PREFLIGHT])
    elif endpoint in door.endpoints:
        await door.endpoints[endpoint](door.gate, request, send)
    elif endpoint in ACTIONS:
        await respond_error(request, send, 405, "use POST", (b"allow", b"POST"))
    elif endpoint not in ASSETS and endpoint not in ("wait", "cookies.json", "forms.json"):
        await respond_error(request, send, 404, "no such endpoint")
    elif request.method not in SAFE_METHODS:
        await respond_error(request, send, 405, "use GET", (b"allow", b"GET, HEAD"))
    elif endpoint == "wait":
        await _wait(door, request, send)
    elif endpoint == "cookies.json":
        await respond_json(door.gate, request, send, 200, returned=sends_ticket_cookie(request))
    elif endpoint == "forms.json":
        await serve_script_setup(door.gate, request, send)
    else:
        await respond_asset(ASSETS[endpoint], request, send)


async def _act(door: Door, action: str, request: Request, send: Send) -> None:
    gate = door.gate
    if action in _ENDINGS:
        if gate.is_foreign(request):
            return await respond_error(request, send, 403, "this origin is not in allow_origins")
        standing = await gate.end(request, _ENDINGS[action])
    else:
        is_activity = action == "alive" and gate.line.settings.heartbeat is not None
        if is_activity and (traffic := gate.room.traffic):
            traffic.heartbeats += 1
        standing = await gate.check(request, ACT if is_activity else POLL)
        # A foreign page can get neither the cookie nor the answer, so its ticket would be wasted.
        if (
            action == "join"
            and not standing.live
            and not (request.cookies_withheld and gate.is_foreign(request))
        ):
            standing = await gate.join(Arrival(request, standing, gate.room.new_visit_id()))

    if not request.scope.get("query_string") or request.query("next") is None:
        return await door.answers.json(request, standing, send)
    trip = trip_in_query(request, standing)  # one of the wait page's own forms
    if standing.ticket is None and standing.answer is not None:
        return await door.answers.refuse(request, standing, send, trip)
    return await redirect(request, send, gate.url(request, f"wait?{trip.query()}"), standing.cookies)


async def _wait(door: Door, request: Request, send: Send) -> None:
    """The wait page at an address of its own, for what cannot be reloaded: a POST, or an htmx request."""
    standing = await door.gate.check(request, Intent.LOOK if request.speculative else Intent.POLL)
    trip = trip_in_query(request, standing)
    if isinstance(standing.answer, Pass):
        return await redirect(request, send, trip.next, standing.cookies)
    return await door.answers.refuse(request, standing, send, trip)
