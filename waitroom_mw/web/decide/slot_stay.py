"""A request that holds a slot of its own. The slot is freed whatever the handler or the client does."""

import asyncio
import math

from starlette.types import ASGIApp, Message, Send

from waitroom_mw.web.decide.decisions import Admit, Slot
from waitroom_mw.web.decide.guard import Route
from waitroom_mw.web.decide.stay import Stay

_BODIES = ("http.response.body", "http.response.pathsend", "http.response.zerocopysend")
STALLED = "Room %r cancelled a request whose client neither sent nor read for its idle_timeout"


class SlotStay(Stay):
    """A stay in which the app is cancelled if it waits too long for the client to send or to read."""

    __slots__ = ("_more_body", "_pending", "_receive", "_send", "_slot", "_stalled", "_task")

    def __init__(self, admit: Admit, route: Route, slot: Slot) -> None:
        Stay.__init__(self, admit, route)
        self._slot, self._stalled, self._pending = slot, False, 0
        self._more_body = admit.visitor.has_body
        self._receive = slot.held.receive if slot.held else admit.visitor.receive

    async def call(self, app: ASGIApp, send: Send) -> None:
        self._begin()
        self._send, self._task = send, asyncio.current_task()
        self._slot.claim.on_stall = self._cancel
        try:
            await app(self.admit.visitor.scope, self._receive_in_time, self._send_in_time)
        except asyncio.CancelledError:
            if not (self._stalled and self._task) or self._task.uncancel():
                raise

    def answered(self, status: int) -> bool:
        Stay.answered(self, status)
        return self.admit.answer is not None

    def end(self, failed: bool) -> bool:
        Stay.end(self, failed)
        worker, claim, held = self._slot
        claim.on_stall = None
        worker.release(claim, answered=self.admit.visitor.method == "WEBSOCKET" and not failed)
        if held:
            held.close()
        return worker.empty  # a test client may end the event loop with its last request

    async def report(self) -> None:
        await self._slot.worker.flush()

    async def _receive_in_time(self) -> Message:
        if not self._more_body:  # it only waits for a hang-up, or for a WebSocket's next message
            return await self._receive()
        self._wait_for_client(1)
        try:
            message = await self._receive()
        finally:
            self._wait_for_client(-1)
        self._more_body = message.get("more_body", False)
        return message

    async def _send_in_time(self, message: Message) -> None:
        self._wait_for_client(1)
        try:
            await self._send(message)
        finally:
            self._wait_for_client(-1)
        if message["type"] in _BODIES and not message.get("more_body"):  # a background task needs no slot
            self._slot.worker.release(self._slot.claim, answered=True)

    def _wait_for_client(self, change: int) -> None:
        client, self._pending = self._client, self._pending + change
        patience = (
            client.settings.idle_timeout[1] if self._pending and not client.settings.observe else math.inf
        )
        self._slot.claim.stalls_at = client.clock.monotonic() + patience

    def _cancel(self) -> None:
        if self._task and not self._stalled:
            self._stalled = True
            self._task.cancel()
            guard = self._route.guard
            guard.once.warn("stalled", STALLED, guard.line.name)
