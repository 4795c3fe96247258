"""Serving a request that may pass: the app's response, with our cookies, cache rules and script."""

import logging
from collections.abc import Awaitable

from starlette.types import ASGIApp, Message, Send

from waitroom_mw.queue.protocol import End, Extend, Pass, Reason
from waitroom_mw.runtime.caching import RESPONSE_STARTS, private
from waitroom_mw.web import injection
from waitroom_mw.web.gate import Gate, Standing
from waitroom_mw.web.request import Request
from waitroom_mw.web.tickets import HEADER
from waitroom_mw.web.visit import SCOPE_KEY, Visit, late_wish, settle

logger = logging.getLogger("waitroom_mw")

LONG_RESPONSE = 0.5  # seconds from which a response's end is activity of its own


class Admitted:
    """Serves the admitted requests of one room."""

    def __init__(self, app: ASGIApp, gate: Gate) -> None:
        self._app = app
        self._gate = gate
        self._obstacles: set[str] = set()

    async def serve(self, request: Request, standing: Standing, completes: bool, send: Send) -> None:
        line, ticket = self._gate.line, standing.ticket
        holder = ticket.id if ticket and type(standing.answer) is Pass else None
        visit = request.scope[SCOPE_KEY] = Visit(ticket.id, self._gate.name) if ticket else Visit()
        if holder and b"accept" in request.headers and request.wants_html and self._injects():
            injection.prepare(request)
        forward = send

        # Not a coroutine: all that most responses need is another header.
        def send_admitted(message: Message) -> Awaitable[None]:
            if message["type"] not in RESPONSE_STARTS:
                return forward(message)
            status = message.get("status", 101)
            if completes and 200 <= status < 300 and request.method != "HEAD":
                visit.complete()
            wish = settle(visit, line.defer if status < 500 else None)
            headers, html = private(message.get("headers", ()))
            message = {**message, "headers": headers}
            if html or wish or standing.issued:
                return start(message, html, wish if status < 500 else None)
            return send(message)

        async def start(message: Message, html: bool, wish: End | Extend | None) -> None:
            nonlocal forward
            if wish:
                await self._grant(wish, request, standing)
            if standing.issued:
                message["headers"] += [*standing.cookies, (HEADER, standing.issued.encode())]
            if html and holder and self._injects() and not isinstance(wish, End):
                injector = injection.Injector(
                    message, request, self._gate.url(request, ""), send, self._log_once
                )
                if injector.applies():
                    forward = injector
                    return
            await send(message)

        if holder is None:
            await self._app(request.scope, request.receive, send_admitted)
        else:
            started, engaged = line.clock.monotonic(), line.passes.engaged
            engaged[visit] = holder
            try:
                await self._app(request.scope, request.receive, send_admitted)
            finally:
                del engaged[visit]
            if line.clock.monotonic() - started > LONG_RESPONSE:
                line.still_engaged(holder)
                await line.flush()
        if late_wish(visit):
            await line.flush()

    def _injects(self) -> bool:
        return self._gate.site.inject_script and self._gate.line.settings.heartbeat is not None

    async def _grant(self, wish: End | Extend, request: Request, standing: Standing) -> None:
        answer = await self._gate.line.send(wish)
        if isinstance(answer, Pass) and answer.lease > answer.stay and not request.cookies_withheld:
            self._gate.issue_proof(standing, request, answer.lease)  # the hold outlasts the first proof

    def _log_once(self, obstacle: str) -> None:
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
