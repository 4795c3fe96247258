"""Limits on tickets for an address, and on requests for a pass."""

import asyncio
import contextlib
import math
from collections import Counter
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field

from starlette.types import Send

from waitroom_mw.display.charts import duration
from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.feature import Panel
from waitroom_mw.room import Room
from waitroom_mw.runtime import options
from waitroom_mw.runtime.options import Duration
from waitroom_mw.runtime.signing import digest
from waitroom_mw.runtime.tasks import Job
from waitroom_mw.sale.base import SaleFeature, Stage, refuse
from waitroom_mw.web.answers import respond_error, respond_notice
from waitroom_mw.web.gate import Gate
from waitroom_mw.web.hooks import Proceed
from waitroom_mw.web.page import Notice
from waitroom_mw.web.request import Request
from waitroom_mw.web.standing import Arrival, Standing
from waitroom_mw.web.tickets import Token

LONGEST_TTL = 30
REPORTS = 10  # a worker tells the others of each such part of a pass's limit
PASSES = 200_000


class AddressLimit(SaleFeature):
    """At most `tickets` new tickets for one client address within `per`. An outage lifts it."""

    stage = Stage.ADDRESS

    def __init__(self, *, tickets: int, per: Duration = 600, rooms: Sequence[str] | None = None) -> None:
        super().__init__(rooms=rooms)
        self._tickets = options.whole("tickets", tickets, 1, 10**9)
        self._per = options.seconds("per", per, 1, 86_400)

    async def join(self, gate: Gate, arrival: Arrival, proceed: Proceed) -> Standing:
        if arrival.rank or not arrival.request.client:  # invited, or come over a Unix socket
            return await proceed()
        table, row = gate.room.table("addresses"), digest(arrival.request.client)
        with contextlib.suppress(StoreUnavailableError):
            if await table.add(row, 1, self._per, self._tickets) > self._tickets:
                self.count(gate, "Refused")
                return refuse(gate, arrival, "full", "too_many_tickets", min(self._per, LONGEST_TTL))
        standing = await proceed()
        if not standing.live:
            with contextlib.suppress(StoreUnavailableError):
                await table.add(row, -1, 0)
        return standing

    async def panel(self, room: Room) -> Panel:
        facts = {"Limit": f"{self._tickets:,} in {duration(self._per)}"}
        return Panel("Tickets for an address", facts | await self.counts(room, "Refused"))


@dataclass
class _Window:
    number: int = 0
    seen: dict[str, int] = field(default_factory=dict)
    """Requests by visit: this worker's, and what it has heard of the others'."""
    unsent: Counter[str] = field(default_factory=Counter)


class PassLimit(SaleFeature):
    """At most `requests` protected requests for one pass in each `per`.

    Workers share their counts behind the requests, so a crowd over several gets about a second's grace.
    """

    def __init__(self, *, requests: int, per: Duration = 60, rooms: Sequence[str] | None = None) -> None:
        super().__init__(rooms=rooms)
        self._requests = options.whole("requests", requests, 1, 10**9)
        self._per = options.seconds("per", per, 1, 3600)
        self._step = math.ceil(requests / REPORTS)
        self._window = _Window()

    def jobs(self) -> Sequence[Job]:
        return [*super().jobs(), self._share]

    def intercept(self, gate: Gate, request: Request, ticket: Token, send: Send) -> Awaitable[bool] | None:
        window = self._window
        count = window.seen.get(ticket.id, 0) + 1
        if count == 1 or count > self._requests:  # only then is it worth asking the time
            window = self._current()
            count = window.seen.get(ticket.id, 0) + 1
        if count > self._requests:
            return self._refuse(gate, request, send)
        window.seen[ticket.id] = count
        if count % self._step == 0:
            window.unsent[ticket.id] += self._step
        return None

    def _now(self) -> float:
        return self.rooms[0].line.view.seconds()

    def _current(self) -> _Window:
        number = int(self._now() // self._per)
        if number > self._window.number or len(self._window.seen) >= PASSES:
            self._window = _Window(number)
        return self._window

    async def _share(self) -> None:
        window, table = self._current(), self.rooms[0].table("passes")
        unsent, window.unsent = window.unsent, Counter()
        sums = await asyncio.gather(
            *(table.add(f"{id}:{window.number}", it, self._per) for id, it in unsent.items())
        )
        for id, total in zip(unsent, sums, strict=True):
            window.seen[id] = max(window.seen[id], total + window.unsent[id] + window.seen[id] % self._step)

    async def _refuse(self, gate: Gate, request: Request, send: Send) -> bool:
        """Without Waitroom-Status: the visitor is still inside, and has no line to wait in."""
        self.count(gate, "Refused")
        text = gate.page.text(request)
        retry = (b"retry-after", b"%d" % math.ceil(self._per - self._now() % self._per))
        if request.method == "WEBSOCKET":
            await send({"type": "websocket.close", "code": 1013})
        elif request.wants_html:
            notice = Notice(text["too_many_requests_heading"], text["too_many_requests"])
            await respond_notice(gate, request, send, 429, notice, retry)
        else:
            await respond_error(request, send, 429, text["too_many_requests"], retry)
        return True

    async def panel(self, room: Room) -> Panel:
        facts = {"Limit": f"{self._requests:,} in {duration(self._per)}"}
        return Panel("Requests for a pass", facts | await self.counts(room, "Refused"))
