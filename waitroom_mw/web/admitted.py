"""Serving a request that may pass: the app's response, with our cookies, cache rules and script."""

import logging

from starlette.types import ASGIApp, Message, Send

from waitroom_mw.queue.protocol import End, Extend, Pass, Reason
from waitroom_mw.runtime import caching
from waitroom_mw.web import injection
from waitroom_mw.web.gate import Gate, Standing
from waitroom_mw.web.request import Request
from waitroom_mw.web.tickets import HEADER
from waitroom_mw.web.visit import SCOPE_KEY, Visit, late_wish, settle

logger = logging.getLogger("waitroom_mw")

LONG_RESPONSE = 0.5  # seconds from which a response's end is activity of its own


class Admitted:
    """Serves the admitted requests of one room."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._obstacles: set[str] = set()

    async def serve(
        self, gate: Gate, request: Request, standing: Standing, completes: bool, send: Send
    ) -> None:
        line, ticket = gate.line, standing.ticket
        holder = ticket.id if ticket and type(standing.answer) is Pass else None
        visit = request.scope[SCOPE_KEY] = Visit(ticket.id, gate.name) if ticket else Visit()
        injects = holder and gate.site.inject_script and line.settings.heartbeat is not None
        if injects and request.wants_html:
            injection.prepare(request)
        forward = send

        async def send_admitted(message: Message) -> None:
            nonlocal forward
            if message["type"] not in caching.RESPONSE_STARTS:
                return await forward(message)
            status = message.get("status", 101)
            if completes and 200 <= status < 300 and request.method != "HEAD":
                visit.complete()
            wish = settle(visit, line.defer if status < 500 else None)
            if wish and status < 500:
                await self._grant(wish, gate, request, standing)

            headers, html = caching.private(message.get("headers", ()))
            if standing.issued:
                headers += [*standing.cookies, (HEADER, standing.issued.encode())]
            message = {**message, "headers": headers}
            if html and injects and not (isinstance(wish, End) and status < 500):
                injector = injection.Injector(message, request, gate.url(request, ""), send, self._log_once)
                if injector.applies():
                    forward = injector
                    return None
            return await send(message)

        if holder is None:
            await self._app(request.scope, request.receive, send_admitted)
        else:
            started = line.clock.monotonic()
            line.passes.engage(holder)
            try:
                await self._app(request.scope, request.receive, send_admitted)
            finally:
                line.passes.disengage(holder)
            if line.clock.monotonic() - started > LONG_RESPONSE:
                line.still_engaged(holder)
                await line.flush()
        if late_wish(visit):
            await line.flush()

    async def _grant(self, wish: End | Extend, gate: Gate, request: Request, standing: Standing) -> None:
        answer = await gate.line.send(wish)
        if isinstance(answer, Pass) and answer.lease > answer.stay and not request.cookies_withheld:
            gate.issue_proof(standing, request, answer.lease)  # the hold outlasts the first proof

    def _log_once(self, obstacle: str) -> None:
        if obstacle not in self._obstacles and len(self._obstacles) < 10:
            self._obstacles.add(obstacle)
            logger.warning(
                "The heartbeat script could not be added to an admitted page, because %s. Its visitors "
                "lapse after idle_timeout. Mend that, or add waitroom_mw.script_tag() to the page",
                obstacle,
            )

    async def serve_once(
        self, gate: Gate, request: Request, standing: Standing, completes: bool, send: Send
    ) -> None:
        """For a visitor whom we cannot give a cookie: the slot is theirs for this one request."""
        standing.issued = None
        try:
            await self.serve(gate, request, standing, completes, send)
        finally:
            if standing.ticket:
                gate.line.defer(End(standing.ticket.id, Reason.LEFT))
        await gate.line.flush()
