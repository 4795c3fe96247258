"""A request of a visit that queued. Its response waits until the store has heard what the handler did."""

from collections.abc import Sequence

import anyio
from starlette.types import Message, Receive

from waitroom_mw.queue.client import LONGEST_WRITE
from waitroom_mw.queue.protocol import End, Extend, Reason
from waitroom_mw.runtime.cookies import Header
from waitroom_mw.web.decide import holds, receipts
from waitroom_mw.web.decide.admission import completion
from waitroom_mw.web.decide.stay import Stay
from waitroom_mw.web.pages.values import Answer
from waitroom_mw.web.read.request import READS
from waitroom_mw.web.read.tickets import HEADER

REDIRECTS = (301, 302, 303, 307, 308)
UNCOUNTED = "A visit to %s ended by complete_on, which takes no unit. To choose, add Stock(counted_by=...)"


class QueuedStay(Stay):
    __slots__ = ("_late", "_started", "_status", "_writes")

    is_private = True

    @property
    def may_sell(self) -> bool:
        return self.admit.may_buy and self._client.settings.stock is not None

    def _begin(self) -> Receive:
        receive, visitor, client = Stay._begin(self), self.admit.visitor, self._client
        self._started: anyio.Event | None = None
        self._late = False
        if self.admit.may_be_page and self._holder and visitor.library and visitor.speculative:
            client.still_engaged(self._holder)  # a click will use this response, and send no request
        if visitor.method not in READS and client.settings.stock is not None:
            self._started = anyio.Event()
            return _hiding_a_hang_up(receive, self._started)
        return receive

    def answered(self, status: int) -> bool:
        Stay.answered(self, status)
        admit, self._status = self.admit, status
        visitor = admit.visitor
        # A redirect that follows a write counts as part of it.
        self._writes = visitor.method not in READS or (status in REDIRECTS and visitor.may_be_reload)
        return bool(self._due or self._writes or admit.answer or self._route.completes or admit.other_visits)

    async def settle(self, headers: Sequence[Header]) -> Sequence[Header]:
        admit, guard, action = self.admit, self._route.guard, self._due
        answer = admit.answer or Answer("pass", ticket=admit.ticket)
        if self._succeeds(self._status):
            completes = self._route.completes and not admit.earlier_receipt
            if completes and admit.ticket and not isinstance(action, End):  # which has its units
                action = self._due = completion(guard.line, admit.ticket, admit.may_buy)
                if guard.client.settings.stock is not None and not guard.line.storage.counted_by:
                    guard.once.warn("counted_by", UNCOUNTED, guard.line.name)
            for other in admit.other_visits:
                other.complete()
                await other.visitor.line.client.flush()
        if action:
            answer = await holds.carry_out(action, admit.visitor, answer)
        if isinstance(action, End):
            await receipts.note_redirect(admit.visitor, action.id, headers)
        guard.client.end_write(self)
        self._let_others_write()
        issued = [*answer.cookies, (HEADER, answer.issued.encode())] if answer.issued else []
        return issued + await self._receipt_cookies(headers)

    async def _receipt_cookies(self, headers: Sequence[Header]) -> list[Header]:
        visitor, ticket, status = self.admit.visitor, self.admit.ticket, self._status
        if self._writes:
            return receipts.note_write(visitor, ticket, status, headers)
        if not self._succeeds(status):
            return []
        visits = [(other.visitor, other.visitor.ticket) for other in self.admit.other_visits]
        visits += [(visitor, ticket)] if self._route.completes else []
        return [cookie for there, its in visits if its for cookie in await receipts.note_seen(there, its)]

    def end(self, failed: bool) -> bool:
        long = Stay.end(self, failed)
        if self._started or self.admit.turn:
            self._let_others_write()
        if self._holder and self.admit.once:
            self._act_later(End(self._holder, Reason.LEFT))
        return long or self._late

    async def report(self) -> None:
        await self._client.flush()

    def _act_later(self, action: End | Extend) -> None:
        self._late = True
        self._client.defer(action)

    def _let_others_write(self) -> None:
        if self._started:
            self._started.set()
        if self.admit.turn:
            self.admit.turn.end()


def _hiding_a_hang_up(receive: Receive, started: anyio.Event) -> Receive:
    """Wrap a write's `receive`. Django and Quart cancel a view whose client has left, even in mid-payment."""
    whole = False

    async def patiently() -> Message:
        nonlocal whole
        message = await receive()
        if whole and message["type"] == "http.disconnect":
            with anyio.move_on_after(LONGEST_WRITE):
                await started.wait()
        whole = whole or (message["type"] == "http.request" and not message.get("more_body"))
        return message

    return patiently
