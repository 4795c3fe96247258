"""One line, as a worker uses it: answers from the cache, from the store in batches, or in an outage."""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.queue.document import Document, Phase
from waitroom_mw.queue.exchange import Edit, Exchange
from waitroom_mw.queue.outage import Fallback, OnOutage
from waitroom_mw.queue.passes import Passes
from waitroom_mw.queue.protocol import (
    FEED,
    Ask,
    Call,
    Configure,
    Extend,
    Gone,
    Intent,
    Move,
    Operation,
    Pass,
    Reason,
    Reply,
    Result,
)
from waitroom_mw.queue.settings import Settings
from waitroom_mw.queue.stores import Store
from waitroom_mw.queue.view import View
from waitroom_mw.runtime.batching import GroupCommit
from waitroom_mw.runtime.breaker import ScriptError
from waitroom_mw.runtime.clock import Clock

BATCH = 256  # operations in one script
DEFERRED_LIMIT = 100_000
SYNC_INTERVAL = 0.4
REPORT_INTERVAL = 1.5  # how often all activity is reported, with the open responses and WebSockets
IN_USE_FOR = 30
LONG_AGO = 86_400_000


class LineClient:
    def __init__(self, store: Store, document: Document, clock: Clock, on_outage: OnOutage = "auto") -> None:
        self.clock = clock
        self.view = View(clock)
        self.passes = Passes(clock)
        self.observer: Callable[[Call, Reply], None] | None = None
        self.parent: LineClient | None = None
        """For the line of a key: its room's own line, which has the settings of all."""
        self.exchange = Exchange(store, document, self.view, clock, self._heard)
        self._fallback = Fallback(on_outage, self.view, self.passes, clock, self.defer)
        self._batches: GroupCommit[Operation | None, Result] = GroupCommit(self._commit, BATCH)
        self._deferred: deque[Operation] = deque(maxlen=DEFERRED_LIMIT)
        self._engaged: set[str] = set()
        self._reported_at = self._used_at = float("-inf")

    @property
    def document(self) -> Document:
        return self.exchange.document

    @property
    def settings(self) -> Settings:
        return self.exchange.document.settings

    @property
    def phase(self) -> Phase:
        document = self.exchange.document
        timed = document.settings.opens_at or document.settings.closes_at
        return document.phase(self.view.seconds()) if timed else document.mode

    @property
    def has_news(self) -> bool:
        """Whether a sync would tell the store anything."""
        return bool(self._deferred or self.passes.engaged or self.passes.has_activity)

    @property
    def inhabited(self) -> bool:
        seen = self.view.snapshot
        return bool(seen.active or seen.waiting or seen.away)

    @property
    def idle(self) -> bool:
        """Whether nobody is in it, and this worker has had no use for it lately."""
        unused = self.clock.monotonic() - self._used_at > IN_USE_FOR
        return unused and not (self.inhabited or self.has_news or self.offline)

    @property
    def stale(self) -> bool:
        return self.clock.monotonic() - self.passes.heard_at > 2 * SYNC_INTERVAL

    @property
    def offline(self) -> bool:
        return self.exchange.failing

    def send(self, request: Operation) -> Awaitable[Result]:
        """Never raises over an outage: the worker then answers by itself, and tells the store later."""
        if type(request) is Ask and (gone := self.passes.ended(request.id)):
            return self._confirm(request, gone)
        return self._batches.submit(request)

    async def _confirm(self, ask: Ask, gone: Gone) -> Result:
        """A store that lost data has forgotten the end, and would take the ticket's word."""
        answer = await self._batches.submit(ask._replace(intent=Intent.LOOK))
        return answer if isinstance(answer, Gone) else gone._replace(ago=LONG_AGO)

    def defer(self, request: Operation) -> None:
        """Send it with the next call. Safe from any thread."""
        self._deferred.append(request)

    def still_engaged(self, id: str) -> None:
        """Report a long response that has just ended as open one last time."""
        self._engaged.add(id)

    async def flush(self) -> None:
        """Send what is deferred, and hear the news."""
        await self._batches.submit(None)

    async def refresh(self) -> None:
        """Hear the news, unless it is fresh."""
        if self.clock.manual or self.stale:
            await self.flush()

    async def sync(self) -> None:
        """Send the holders' activity, hear the news, and sweep until nothing is due."""
        if in_full := self.clock.monotonic() >= self._reported_at + REPORT_INTERVAL:
            self._reported_at = self.clock.monotonic()
            self._engaged.update(self.passes.engaged.values())
        if not self.offline:
            self._deferred += self.passes.take_activity(everything=in_full)
            self.passes.prune()
        await self.flush()
        heard = None
        while self.view.snapshot.more and self.view.snapshot is not heard:
            heard = self.view.snapshot
            await self.flush()

    async def close(self) -> None:
        """Send what only this worker knows."""
        self._deferred += self.passes.take_activity(everything=True)
        if self._deferred:
            await self.flush()

    async def configure(self, edit: Edit | None = None, *, reset: bool = False) -> None:
        """Raises StoreUnavailableError, since an operator must know that nothing changed."""
        await self.exchange.run([], edit=edit, reset=reset)

    async def require(self, request: Operation) -> Result:
        """Like `send`, but an outage raises StoreUnavailableError, and nothing is sent later."""
        await self._follow_parent()
        return (await self.exchange.run([request]))[0]

    async def keep_holders(self, store: Store) -> None:
        """From another thread, while the event loop is blocked: report the holders who may depend on it."""
        ids = [*{*self.passes.engaged.copy().values(), *self.passes.ids()}]
        exchange = self.exchange.bystander(store)
        for start in range(0, len(ids), BATCH):
            await exchange.run([], engaged=ids[start : start + BATCH])

    async def _commit(self, batch: list[Operation | None]) -> list[Result]:
        requests = [request for request in batch if request is not None]
        if requests:
            self._used_at = self.clock.monotonic()
        if self.clock.manual:  # time jumps, so this cannot wait for a sync
            self._engaged.update(self.passes.engaged.values())
        try:
            await self._follow_parent()
            await self._catch_up()
            answers = iter(await self._run(requests))
        except StoreUnavailableError:
            answers = iter(self._without_store(requests))
        return [Gone(Reason.EXPIRED) if request is None else next(answers) for request in batch]

    async def _follow_parent(self) -> None:
        if parent := self.parent:
            parent._used_at = self.clock.monotonic()
            if parent.stale:
                await parent.flush()
            self.exchange.inherit(parent.document)
            self.exchange.room_born = parent.view.snapshot.born
            if not parent.view.snapshot.epoch:
                self.exchange.failing = True
                raise StoreUnavailableError("the settings of the line's room are not known yet")

    async def _catch_up(self) -> None:
        """What is deferred goes first: the store must count an outage's admissions before it makes more."""
        while self._deferred or len(self._engaged) > BATCH:
            chunk = [self._deferred.popleft() for _ in range(min(len(self._deferred), BATCH))]
            try:
                await self._run(chunk, deferred=True)
            except BaseException:
                self._deferred.extendleft(reversed(chunk))
                raise

    async def _run(self, requests: Sequence[Operation], deferred: bool = False) -> list[Result]:
        """A request that makes our script fail is found, and spoils no other. If deferred, it is dropped."""
        try:
            return await self.exchange.run(requests, engaged=self._take_engaged())
        except ScriptError:
            if len(requests) < 2:
                return [] if deferred else self._without_store(requests)
        half = len(requests) // 2
        return await self._run(requests[:half], deferred) + await self._run(requests[half:], deferred)

    def _without_store(self, requests: Sequence[Operation]) -> list[Result]:
        limits = self.exchange.limits(self.document)
        return [self._fallback.answer(request, limits) for request in requests]

    def _take_engaged(self) -> list[str]:
        return [self._engaged.pop() for _ in range(min(len(self._engaged), BATCH))]

    def _heard(self, call: Call, reply: Reply, sent_at: float) -> None:
        before, passes = self.view.snapshot, self.passes
        if self.observer:
            self.observer(call, reply)
        if reply.snapshot.floor != before.floor:
            passes.forget_all()
        elif before.epoch not in (0, reply.snapshot.epoch):
            self._vouch_for_holders(reply.snapshot.time)
        for operation, answer in zip(call.operations, reply.answers or (), strict=False):
            if type(answer) is Pass and not isinstance(operation, Configure):
                passes.remember(operation.to if type(operation) is Move else operation.id, answer, sent_at)
            elif type(operation) is Extend:
                passes.forget(operation.id)
        for id, reason in reply.ended:
            passes.mark_ended(id, reason)
        if len(reply.ended) == FEED:  # there may be more
            passes.forget_all()
        passes.heard_at = sent_at
        self._fallback.admitted = 0

    def _vouch_for_holders(self, time: int) -> None:
        """After a loss of data, put back the passes that this worker knows. Some holders are silent."""
        for id in self.passes.ids():
            if known := self.passes.last_known(id):
                lease, stay = (round(seconds * 1000) for seconds in known)
                self.defer(Ask(id, Intent.VOUCH, proof=time + max(lease, stay)))
                self.defer(Extend(id, hold=max(0, lease)))
