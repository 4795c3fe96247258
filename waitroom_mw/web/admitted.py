"""Serving a request that may pass: the app's response, with our cookies, cache rules and script."""

import functools
import logging
from collections.abc import Awaitable

from starlette.types import ASGIApp, Message, Send

from waitroom_mw.queue.protocol import End, Extend, Pass, Reason
from waitroom_mw.runtime.caching import RESPONSE_STARTS, private, revalidated
from waitroom_mw.web import injection, open_page
from waitroom_mw.web.answers import NO_STORE, respond_full_load
from waitroom_mw.web.gate import Gate
from waitroom_mw.web.hooks import overriding
from waitroom_mw.web.request import Request
from waitroom_mw.web.standing import Standing
from waitroom_mw.web.tickets import HEADER
from waitroom_mw.web.visit import SCOPE_KEY, Visit, late_wish, settle

logger = logging.getLogger("waitroom_mw")

LONG_RESPONSE = 0.5  # seconds from which a response's end is activity of its own


class Admitted:
    """Serves the admitted requests of one room."""

    def __init__(self, app: ASGIApp, gate: Gate) -> None:
        self._app = app
        self._gate = gate
        self._interceptors = overriding(gate.features, "intercept")
        self._obstacles: set[str] = set()

    async def serve(self, request: Request, standing: Standing, completes: bool, send: Send) -> None:
        line, ticket = self._gate.line, standing.ticket
        holder = ticket.id if ticket and type(standing.answer) is Pass else None
        if self._interceptors and ticket and standing.answer:
            for feature in self._interceptors:
                if (answered := feature.intercept(self._gate, request, ticket, send)) and await answered:
                    return
        sent = request.headers
        may_be_page = (
            (b"accept" in sent and request.wants_html) or b"hx-request" in sent or b"x-up-version" in sent
        )
        if (ticket and (may_be_page or completes)) or request.other_visits:
            if self._needs_full_load(request, standing, completes):
                headers = [NO_STORE, *standing.cookies]
                await respond_full_load(self._gate, request, send, request.own_url, headers)
                return
            if holder and request.library and request.speculative:
                line.still_engaged(holder)  # a click will use this answer, and send no request
            if may_be_page and self._injects() and injection.takes_tag(request):
                injection.prepare(request)
        visit = request.scope[SCOPE_KEY] = (
            Visit(ticket.id, self._gate.name, (self._gate.referers, request)) if ticket else Visit()
        )
        forward, started = send, line.clock.monotonic()
        traffic = self._gate.room.traffic if holder else None  # until the response is counted

        # Not a coroutine: all that most responses need is another header.
        def send_admitted(message: Message) -> Awaitable[None]:
            nonlocal traffic
            if message["type"] not in RESPONSE_STARTS:
                return forward(message)
            status = message.get("status", 101)
            if traffic:
                if status < 500:
                    traffic.latencies.append(line.clock.monotonic() - started)
                else:
                    traffic.errors += 1
                traffic = None
            succeeded = 200 <= status < 300 and request.method != "HEAD"
            if completes and succeeded:
                visit.complete()
            wish = settle(visit, line.defer if status < 500 else None)
            headers, html = private(message.get("headers", ()))
            message = {**message, "headers": headers}
            if html or wish or standing.issued or request.other_visits:
                return start(message, html, wish if status < 500 else None, succeeded)
            return send(message)

        async def start(message: Message, html: bool, wish: End | Extend | None, succeeded: bool) -> None:
            nonlocal forward
            for other, end in request.other_visits if succeeded else ():
                await other.send(end)
            if wish:
                await self._gate.carry_out(wish, request, standing)
            if standing.issued:
                message["headers"] += [*standing.cookies, (HEADER, standing.issued.encode())]
            if html and self._injects():
                message["headers"] = revalidated(message["headers"])
            if html and holder and not isinstance(wish, End):
                self._count_page(message, request)
            if html and ticket and (injector := self._injector(message, request, send)):
                forward = injector
                return
            await send(message)

        if holder is None:
            await self._app(request.scope, request.receive, send_admitted)
        else:
            engaged = line.passes.engaged
            engaged[visit] = holder
            try:
                await self._app(request.scope, request.receive, send_admitted)
            except Exception:
                if traffic:
                    traffic.errors += 1
                raise
            finally:
                del engaged[visit]
            if line.clock.monotonic() - started > LONG_RESPONSE:
                line.still_engaged(holder)
                await line.flush()
        if late_wish(visit):
            await line.flush()

    def _injects(self) -> bool:
        return self._gate.site.inject_script and self._gate.line.settings.heartbeat is not None

    def _needs_full_load(self, request: Request, standing: Standing, completes: bool) -> bool:
        """Whether the request is to be made again by the browser itself, before the app sees it."""
        if (completes or request.other_visits) and request.method == "GET" and request.speculative:
            return True  # or hovering over a link would complete the visit
        if not (type(standing.answer) is Pass and request.library_navigates and self._injects()):
            return False
        if injection.takes_tag(request):
            return False
        if request.sent_from is None:  # a referrer policy hides the open page
            return bool(standing.issued)
        return not open_page.is_inside(self._gate.room, request)

    def _count_page(self, start: Message, request: Request) -> None:
        traffic = self._gate.room.traffic
        if traffic and start["status"] == 200 and request.wants_html and injection.takes_tag(request):
            traffic.pages += 1

    def _injector(self, start: Message, request: Request, send: Send) -> injection.Injector | None:
        if not self._injects():
            return None
        if not injection.takes_tag(request) and open_page.is_inside(self._gate.room, request):
            return None
        give_up = functools.partial(self._gave_up, request.scope["path"])
        injector = injection.Injector(start, request, self._gate.url(request, ""), send, give_up)
        return injector if injector.applies() else None

    def _gave_up(self, path: str, obstacle: str) -> None:
        if traffic := self._gate.room.traffic:
            traffic.note_silent_page(path, obstacle)
        if obstacle not in self._obstacles and len(self._obstacles) < 10:
            self._obstacles.add(obstacle)
            logger.warning(
                "The heartbeat script could not be added to an admitted page, because %s. Its visitors "
                "lapse after idle_timeout. Mend that, or add waitroom_mw.script_tag() to the page",
                obstacle,
            )

    async def serve_once(self, request: Request, standing: Standing, completes: bool, send: Send) -> None:
        """For a visitor whom we cannot give a cookie: the slot is theirs for this one request."""
        standing.issued = None
        try:
            await self.serve(request, standing, completes, send)
        finally:
            if standing.ticket:
                self._gate.line.defer(End(standing.ticket.id, Reason.LEFT))
        await self._gate.line.flush()
