"""The few GETs that pass after a completion, without a slot, so that the visitor sees their receipt."""

import contextlib

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.queue.protocol import Gone, Reason
from waitroom_mw.runtime.lru import Recent
from waitroom_mw.runtime.table import Table
from waitroom_mw.web.request import SAFE_METHODS, Request
from waitroom_mw.web.standing import Standing

ANY_PATH_FOR = 30
COMPLETE_ON_FOR = 3600
MOST = 50  # for one visit
VISITS = 10_000


class Receipts:
    """The store counts them over all workers. In an outage each worker counts for itself."""

    def __init__(self, counts: Table) -> None:
        self._counts = counts
        self._served: Recent[str, int] = Recent(VISITS)

    async def allow(self, request: Request, standing: Standing, on_complete_on: bool) -> bool:
        ticket, lasts = standing.ticket, COMPLETE_ON_FOR if on_complete_on else ANY_PATH_FOR
        if not (ticket and request.method in SAFE_METHODS and _completed_within(lasts, standing)):
            return False
        self._served.put(ticket.id, count := self._served.get(ticket.id, 0) + 1)
        if count <= MOST:
            with contextlib.suppress(StoreUnavailableError):
                count = await self._counts.add(ticket.id, 1, COMPLETE_ON_FOR, MOST)
        return count <= MOST


def may_be_repeat(request: Request, standing: Standing) -> bool:
    """Whether this could be the payment again, by a double click or by reloading the receipt."""
    lasts = COMPLETE_ON_FOR if request.wants_html else ANY_PATH_FOR
    return request.method not in SAFE_METHODS and _completed_within(lasts, standing)


def _completed_within(seconds: int, standing: Standing) -> bool:
    answer = standing.answer
    return isinstance(answer, Gone) and answer.reason == Reason.COMPLETED and answer.ago < seconds * 1000
