"""Our own responses: the JSON answer, the wait page, and the refusal of a protected request."""

import json
import logging
import math
from collections.abc import Iterable
from typing import Any

from starlette.types import Send

from waitroom_mw.runtime.cookies import Header
from waitroom_mw.web.gate import Gate, Standing
from waitroom_mw.web.page import Page, Trip
from waitroom_mw.web.request import SAFE_METHODS, Request
from waitroom_mw.web.site import Site

logger = logging.getLogger("waitroom_mw")

JSON = (b"content-type", b"application/json")
NO_STORE = (b"cache-control", b"no-store")
to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


async def respond(request: Request, send: Send, status: int, body: bytes, headers: Iterable[Header]) -> None:
    if request.scope.get("http_version") == "2" and request.method not in SAFE_METHODS:
        await request.discard_body()
    length = (b"content-length", b"%d" % len(body))
    await send({"type": "http.response.start", "status": status, "headers": [*headers, length]})
    await send({"type": "http.response.body", "body": b"" if request.method == "HEAD" else body})


async def respond_error(request: Request, send: Send, status: int, message: str, *headers: Header) -> None:
    await respond(request, send, status, to_json({"error": message}).encode(), [JSON, NO_STORE, *headers])


def cors(site: Site, request: Request) -> list[Header]:
    origin = request.headers.get(b"origin")
    if origin is None or origin not in site.allow_origins:
        return []
    return [
        (b"access-control-allow-origin", origin),
        (b"access-control-allow-credentials", b"true"),
        (b"access-control-expose-headers", b"Retry-After, Waitroom-Status"),
        (b"vary", b"Origin"),
    ]


class Answers:
    """Tells the visitors of one room where they stand."""

    def __init__(self, page: Page) -> None:
        self.page = page
        self._warned = False

    async def json(self, gate: Gate, request: Request, standing: Standing, send: Send) -> None:
        answer = gate.describe(standing, request)
        headers = self._headers(gate, request, standing, answer)
        await respond(request, send, 200, to_json(answer).encode(), [JSON, *headers])

    async def refuse(
        self, gate: Gate, request: Request, standing: Standing, send: Send, trip: Trip | None = None
    ) -> None:
        """Answer in the app's stead. With a `trip`, that is always the wait page."""
        if request.method == "WEBSOCKET":
            return await send({"type": "websocket.close", "code": 1013, "reason": "Wait for your turn"})
        answer = gate.describe(standing, request)
        retry = math.ceil(answer.get("ttl") or gate.line.settings.poll_interval[0])
        headers = [*self._headers(gate, request, standing, answer), (b"retry-after", b"%d" % retry)]
        if trip is None and request.is_htmx:
            back = request.page_named_by(b"hx-current-url") or request.own_url
            query = Trip(back, unsent=request.method not in SAFE_METHODS).query()
            headers.append((b"hx-redirect", gate.url(request, f"wait?{query}").encode()))

        if trip or request.wants_html:
            order = standing.ticket.time if standing.ticket else 0
            language = self.page.languages.choose(request.headers)
            body, own = self.page.render(
                answer, gate.url(request, ""), trip or _trip(request, standing), language, order
            )
        else:
            body, own = to_json(answer).encode(), [JSON]
        return await respond(request, send, gate.site.wait_status, body, [*own, *headers])

    def warn_of_cross_site_post(self, request: Request) -> None:
        if not self._warned:
            self._warned = True
            logger.warning(
                "Refused a cross-site %s to %r, which browsers send without our cookie. If a payment "
                "provider returns visitors there, add the path to the room's exclude",
                request.method,
                request.scope["path"][:200],
            )

    def _headers(
        self, gate: Gate, request: Request, standing: Standing, answer: dict[str, Any]
    ) -> list[Header]:
        status = (b"waitroom-status", answer["status"].encode())
        return [NO_STORE, status, *standing.cookies, *cors(gate.site, request)]


def _trip(request: Request, standing: Standing) -> Trip:
    came_from = request.page_named_by(b"referer") if b"referer" in request.headers else None
    if request.method not in SAFE_METHODS:
        return Trip(came_from or request.url("/"), unsent=True)
    here = request.own_url
    looping = came_from == here and bool(standing.issued) and standing.earlier is None
    return Trip(here, in_place=True, looping=looping)
