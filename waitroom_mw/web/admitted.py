"""Serving a request that may pass: the app's response, with our cookies, cache rules and script."""

import functools
import logging
from collections.abc import Awaitable

from starlette.types import ASGIApp, Message, Send

from waitroom_mw.queue.protocol import End, Extend, Pass, Reason
from waitroom_mw.runtime.caching import RESPONSE_STARTS, private
from waitroom_mw.web import injection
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
        visit = request.scope[SCOPE_KEY] = (
            Visit(ticket.id, self._gate.name, (self._gate.referers, request)) if ticket else Visit()
        )
        if holder and b"accept" in request.headers and request.wants_html and self._injects():
            injection.prepare(request)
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
            is_page = html and holder and not isinstance(wish, End)
            if is_page and (injector := self._injector(message, request, send)):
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

    def _injector(self, start: Message, request: Request, send: Send) -> injection.Injector | None:
        traffic = self._gate.room.traffic
        if traffic and start["status"] == 200 and request.wants_html and not request.is_htmx:
            traffic.pages += 1
        if not self._injects():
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
