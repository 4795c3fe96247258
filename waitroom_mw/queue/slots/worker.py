"""One event loop's requests in a line, and the task that keeps the store told of them."""

import asyncio
import itertools
import logging
import math
from collections import Counter
from collections.abc import Callable

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.queue.client import LineClient
from waitroom_mw.queue.protocol import UNLIMITED, Totals
from waitroom_mw.queue.slots.claim import Claim, Refusal
from waitroom_mw.queue.slots.protocol import WORKER_LENGTH, Call, Entry, Figures, Reply
from waitroom_mw.queue.slots.stores import EmbeddedStore, Store
from waitroom_mw.runtime.pool import RETRY_EVERY
from waitroom_mw.runtime.signing import new_id
from waitroom_mw.runtime.tasks import spawn

logger = logging.getLogger("waitroom_mw")

TICK = 0.2  # seconds between two looks at the deadlines and the settings
RENEW_EVERY = 1
BATCH = 500


class Worker:
    """It makes one call at a time, with all the news so far. Waiting requests cause no call.

    In an outage it goes on with a machine of its own. Whenever it changes stores, or the store has lost it,
    it takes a new id and introduces its requests again. So no call that went astray can leak a slot.
    """

    def __init__(self, store: Store, line: LineClient, share_of: Callable[[int], int]) -> None:
        """`share_of` gives this worker's part of a capacity, in an outage."""
        self._store, self._line, self._share_of, self._clock = store, line, share_of, line.clock
        self._stand_in: Store | None = None
        self.id, self._replaces = new_id()[:WORKER_LENGTH], ""
        self.figures = Figures()
        self._claims: set[Claim] = set()
        self._known: dict[str, Claim] = {}  # those that the store has been told of, by id
        self._new: dict[Claim, None] = {}  # the others, the first to arrive first
        self._left: list[str] = []
        self._counts: Counter[str] = Counter()
        self._numbers = itertools.count(1)
        self._called_at = self._failed_at = self._looked_at = -math.inf
        self._called_with = 0
        self._must_call = self._calling = False
        self._task: asyncio.Task[None] | None = None
        self._bell: asyncio.Task[None] | None = None
        self._asleep: asyncio.Future[None] | None = None
        self._told: asyncio.Future[None] | None = None

    @property
    def busy(self) -> bool:
        return self._task is not None

    @property
    def empty(self) -> bool:
        return not self._claims

    def enter(self, caller: str, order: int, patience: float) -> Claim:
        """Put a request in line. Where the room lets everyone in, it starts without waiting for the store."""
        claim = Claim(caller, order, self._clock.monotonic(), patience, self._line.view.snapshot.floor)
        self._claims.add(claim)
        self._new[claim] = None
        self._counts["joined"] += 1
        if self._line.phase == "everyone":
            self._start(claim)
        self._wake()
        return claim

    def refuse(self, claim: Claim, why: Refusal) -> None:
        """Take a request out of the line, if it is still waiting."""
        if not claim.running and self._forget(claim):
            self._counts["gave_up"] += 1
            claim.decide(why)

    def release(self, claim: Claim, answered: bool = False) -> None:
        """Free a request's slot, or its place in line. It is safe to call twice."""
        if not claim.running:
            self.refuse(claim, "hung_up")
        elif self._forget(claim):
            self._counts["ended"] += 1
            if answered:
                self._counts["completed"] += 1
                self._counts["journey_time"] += round((self._clock.monotonic() - claim.since) * 1000)

    async def flush(self) -> None:
        """Wait until the store has heard the news."""
        for _ in range(self._calling + self._must_call):  # the call under way, and the next one
            if self._calling or self._must_call:
                self._told = self._told or asyncio.get_running_loop().create_future()
                await asyncio.shield(self._told)

    def _start(self, claim: Claim) -> None:
        now = self._clock.monotonic()
        self._counts["admitted"] += 1
        self._counts["wait_time"] += round((now - claim.since) * 1000)
        claim.running, claim.since, claim.deadline = True, now, now + self._line.settings.max_stay
        claim.decide(None)

    def _forget(self, claim: Claim) -> bool:
        if claim not in self._claims:
            return False
        self._claims.remove(claim)
        if self._known.pop(claim.id, None):
            self._left.append(claim.id)
        else:
            del self._new[claim]
        self._wake()
        return True

    # The task

    def _wake(self) -> None:
        self._must_call = True
        if self._task is None:
            self._task = spawn(self._work())
        self._stir()

    def _stir(self) -> None:
        if self._asleep and not self._asleep.done():
            self._asleep.set_result(None)

    def _ring(self, worker: str) -> None:
        if worker == self.id:
            self._wake()

    async def _work(self) -> None:
        try:
            while self._claims or self._must_call:
                if abs((now := self._clock.monotonic()) - self._looked_at) >= TICK or self._clock.manual:
                    self._look_around(now)
                if self._must_call or now >= self._called_at + RENEW_EVERY:
                    await self._tell_the_store()
                else:
                    await self._sleep()
        finally:
            self._task = None
            if self._bell:
                self._bell.cancel()
                self._bell = None

    async def _sleep(self) -> None:
        loop = asyncio.get_running_loop()
        self._asleep, timer = loop.create_future(), loop.call_later(TICK, self._stir)
        try:
            await self._asleep
        finally:
            timer.cancel()

    def _look_around(self, now: float) -> None:
        """Act on what has run out of time, and on what an operator has changed."""
        line, self._looked_at = self._line, now
        line.note_use()
        closed, last_reset = line.phase in ("closed", "early"), line.view.snapshot.floor
        for claim in [it for it in self._claims if now >= it.deadline or now >= it.stalls_at]:
            if claim.running:
                self._cut_off(claim, stalled=now >= claim.stalls_at)
            elif claim.queued.done():  # or there may be a free slot for it
                self.refuse(claim, "max_wait")
        for claim in [it for it in self._claims if closed or it.last_reset < last_reset]:
            self.refuse(claim, "closed" if closed else "reset")
        self._must_call |= self._capacity() != self._called_with or self._may_go_back()

    def _may_go_back(self) -> bool:
        """Whether an outage is over. The line's own syncing finds that out, so no request waits for it."""
        rested = self._clock.monotonic() >= self._failed_at + RETRY_EVERY
        return bool(self._stand_in) and rested and not self._line.offline

    def _cut_off(self, claim: Claim, stalled: bool) -> None:
        self._counts["lapsed"] += 1
        if stalled and claim.on_stall:
            claim.stalls_at = math.inf
            claim.on_stall()  # which ends the handler, and that frees the slot
        else:
            self._counts["cut_off"] += 1
            self.release(claim)

    def _capacity(self) -> int:
        phase = self._line.phase
        if phase != "open":
            return UNLIMITED if phase == "everyone" else 0
        capacity = self._line.settings.capacity
        return self._share_of(capacity) if self._stand_in else capacity

    async def _tell_the_store(self) -> None:
        self._calling = True
        try:
            if self._may_go_back():
                self._stand_in = None
                self._begin_anew()
            await self._call()
        except StoreUnavailableError:
            self._stand_in, self._failed_at = EmbeddedStore(self._clock), self._clock.monotonic()
            self._replaces = self._replaces or self.id
            for claim in self._claims:  # a client may have hung up while the store was silent
                claim.note_queued()
            self._begin_anew()
        finally:
            told, self._told, self._calling = self._told, None, False
            if told:
                told.set_result(None)

    def _begin_anew(self) -> None:
        self.id, self._must_call = new_id()[:WORKER_LENGTH], True
        claims = [*self._known.values(), *self._new]
        self._new = dict.fromkeys(sorted(claims, key=lambda it: not it.running))
        self._known, self._left = {}, []

    async def _call(self) -> None:
        known, sent = bool(self._known), list(itertools.islice(self._new, BATCH))
        for claim in sent:
            del self._new[claim]
            claim.id = f"{self.id}{next(self._numbers):010x}"
            self._known[claim.id] = claim
        left, self._left = self._left[:BATCH], self._left[BATCH:]
        counts = self._counts if self._stand_in is None else Counter[str]()
        self._must_call, self._called_at = bool(self._new or self._left), self._clock.monotonic()
        self._called_with = self._capacity()
        call = Call(
            self.id,
            next(self._numbers),
            self._called_with,
            self._line.settings.max_waiting,
            left,
            [Entry(it.id, it.caller, it.order, it.running) for it in sent],
            Totals(**counts),
            known,
            "" if self._stand_in else self._replaces,
        )
        counted = counts.copy()
        reply = await (self._stand_in or self._store).run(call)
        if reply.lost:
            self._replaces = self.id
            return self._begin_anew()
        counts -= counted
        if not self._stand_in:
            self._replaces = ""
        return self._take(reply, sent)

    def _take(self, reply: Reply, sent: list[Claim]) -> None:
        self.figures, self._must_call = reply.figures, self._must_call or reply.more
        for order, claim in enumerate(sent, reply.first_order):
            claim.order = claim.order or order
        for id in reply.started:
            if waiting := self._known.get(id):
                self._start(waiting)
        for id in reply.dropped:
            if waiting := self._known.get(id):
                self.refuse(waiting, "max_waiting")
        for claim in sent:
            claim.note_queued()
        if reply.figures.waiting and not self._bell:
            self._bell = spawn(self._store.listen(self._ring))
        if self._counts and not self._claims and not self._stand_in:
            self._must_call = True
