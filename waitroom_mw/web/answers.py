"""Our own responses: the JSON answer, the wait page, and the refusal of a protected request."""

import logging
import math
from collections.abc import Awaitable, Sequence

from starlette.types import Send

from waitroom_mw.display.assets import Asset
from waitroom_mw.runtime.cookies import Header
from waitroom_mw.web.front_ends import Library, full_load
from waitroom_mw.web.gate import Gate
from waitroom_mw.web.hooks import overriding
from waitroom_mw.web.page import Notice
from waitroom_mw.web.request import SAFE_METHODS, Request
from waitroom_mw.web.site import Site
from waitroom_mw.web.standing import Standing
from waitroom_mw.web.telling import tell, to_json
from waitroom_mw.web.trip import Trip, trip_back_to, trip_in_place

logger = logging.getLogger("waitroom_mw")

JSON = (b"content-type", b"application/json")
NO_STORE = (b"cache-control", b"no-store")


async def respond(request: Request, send: Send, status: int, body: bytes, headers: list[Header]) -> None:
    if request.scope.get("http_version") == "2" and request.method not in SAFE_METHODS:
        await request.discard_body()
    headers.append((b"content-length", b"%d" % len(body)))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": b"" if request.method == "HEAD" else body})


async def respond_error(request: Request, send: Send, status: int, message: str, *headers: Header) -> None:
    await respond(request, send, status, to_json({"error": message}).encode(), [JSON, NO_STORE, *headers])


async def redirect(request: Request, send: Send, url: str, cookies: Sequence[Header] = ()) -> None:
    await respond(request, send, 303, b"", [(b"location", url.encode()), NO_STORE, *cookies])


async def respond_json(gate: Gate, request: Request, send: Send, status: int, **members: object) -> None:
    await respond(
        request, send, status, to_json(members).encode(), [JSON, NO_STORE, *cors(gate.site, request)]
    )


async def respond_notice(
    gate: Gate, request: Request, send: Send, status: int, notice: Notice, *headers: Header
) -> None:
    """A page in the look of the wait page."""
    language = gate.page.languages.choose(request.headers)
    body, own = gate.page.render_notice(notice, gate.url(request, ""), language)
    await respond(request, send, status, body, [*own, NO_STORE, *headers])


async def respond_full_load(
    gate: Gate, request: Request, send: Send, url: str, headers: Sequence[Header], status: int = 409
) -> None:
    """Have the browser load `url` as a whole page, in place of what a library was about to swap in."""
    body, own = full_load(request.library, url, gate.page.text(request)["continue"])
    await respond(request, send, status, body, [*own, *headers])


async def respond_asset(asset: Asset, request: Request, send: Send) -> None:
    lasts = b"31536000, immutable" if request.query("v") == asset.version else b"300"
    headers = [(b"content-type", asset.content_type), (b"cache-control", b"public, max-age=" + lasts)]
    await respond(request, send, 200, asset.body, [*headers, (b"access-control-allow-origin", b"*")])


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

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._fragments = overriding(gate.features, "fragment")
        self._warned = False

    def json(self, request: Request, standing: Standing, send: Send) -> Awaitable[None]:
        gate = self._gate
        status, _, members = tell(gate, standing)
        body, headers = _body(gate, request, standing, members), _headers(gate, request, standing, status)
        headers.append(JSON)
        return respond(request, send, 200, body, headers)

    async def refuse(
        self, request: Request, standing: Standing, send: Send, trip: Trip | None = None
    ) -> None:
        """Answer in the app's stead. With a `trip`, that is always the wait page."""
        if request.method == "WEBSOCKET":
            return await send({"type": "websocket.close", "code": 1013, "reason": "Wait for your turn"})
        gate = self._gate
        status, ttl, members = tell(gate, standing)
        headers = _headers(gate, request, standing, status)
        headers.append((b"retry-after", b"%d" % math.ceil(ttl or gate.line.settings.poll_interval[0])))
        if library := request.library:
            url = request.own_url if trip else self._where_to_wait(request, standing)
            if library is not Library.HTMX:
                return await self._send_library_to(url, request, send, headers)
            headers.append((b"hx-redirect", url.encode()))

        if trip or request.wants_html:
            order = standing.ticket.time if standing.ticket else 0
            language, base_url = gate.page.languages.choose(request.headers), gate.url(request, "")
            trip = trip or trip_in_place(request, standing)
            body, own = gate.page.render(members, base_url, trip, language, order, self._fragments)
        else:
            body, own = _body(gate, request, standing, members), [JSON]
        return await respond(request, send, gate.site.wait_status, body, own + headers)

    def _where_to_wait(self, request: Request, standing: Standing) -> str:
        # A library may keep a prefetch's answer for the click, and then it is the full load that joins.
        if request.speculative or (request.library_navigates and not standing.live):
            return request.own_url
        if request.library_navigates:
            page = request.own_url
        else:
            page = request.sent_from or (request.own_url if request.method == "GET" else request.url("/"))
        return self._gate.url(request, f"wait?{trip_back_to(page, request, standing).query()}")

    async def _send_library_to(self, url: str, request: Request, send: Send, headers: list[Header]) -> None:
        library, status = request.library, self._gate.site.wait_status
        if library is Library.TURBO and not request.speculative:
            # After a form, Turbo loads a page in full only if a redirect has led to it and its status is 200.
            if url != request.own_url:
                return await respond(request, send, 303, b"", [(b"location", url.encode()), *headers])
            status = 200
        elif library is Library.INERTIA or status < 400:  # Unpoly would cache a success
            status = 409
        return await respond_full_load(self._gate, request, send, url, headers, status)

    async def ask_again(self, request: Request, send: Send, cookies: Sequence[Header]) -> None:
        """Have the browser repeat a navigation from a page of ours, and so with a Strict cookie."""
        text, here = self._gate.page.text(request), request.own_url
        notice = Notice(text["challenge_heading"], button=text["continue"], action=here, link=True)
        refresh = (b"refresh", f"0; url={here}".encode())
        await respond_notice(
            self._gate, request, send, self._gate.site.wait_status, notice, refresh, *cookies
        )

    def warn_of_cross_site_post(self, request: Request) -> None:
        if not self._warned:
            self._warned = True
            logger.warning(
                "Refused a cross-site %s to %r, which browsers send without our cookie. If a payment "
                "provider returns visitors there, add the path to the room's exclude",
                request.method,
                request.scope["path"][:200],
            )


def _body(gate: Gate, request: Request, standing: Standing, members: str) -> bytes:
    if standing.issued:  # neither has a character that JSON would escape
        poll_url = gate.url(request, "poll")
        members += f',"ticket":"{standing.issued}","poll_url":"{poll_url}"'
    return f"{{{members}}}".encode()


def _headers(gate: Gate, request: Request, standing: Standing, status: str) -> list[Header]:
    headers = [NO_STORE, (b"waitroom-status", status.encode()), *standing.cookies]
    return headers + cors(gate.site, request) if gate.site.allow_origins else headers
