"""One line, as a worker uses it: answers from the cache, from the store in batches, or in an outage."""

from collections import deque
from collections.abc import Awaitable, Callable

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.queue.document import Document, Phase
from waitroom_mw.queue.exchange import Edit, Exchange
from waitroom_mw.queue.outage import Fallback, OnOutage
from waitroom_mw.queue.passes import Passes
from waitroom_mw.queue.protocol import (
    FEED,
    Answer,
    Ask,
    Call,
    Configure,
    Extend,
    Gone,
    Intent,
    Move,
    Pass,
    Reason,
    Reply,
    Request,
)
from waitroom_mw.queue.settings import Settings
from waitroom_mw.queue.stores import Store
from waitroom_mw.queue.view import View
from waitroom_mw.runtime.batching import GroupCommit
from waitroom_mw.runtime.clock import Clock

BATCH = 256  # operations in one script
DEFERRED_LIMIT = 100_000
SYNC_INTERVAL = 0.4
REPORT_INTERVAL = 1.5  # how often all activity is reported, with the open responses and WebSockets
LONG_AGO = 86_400_000


class Line:
    def __init__(self, store: Store, document: Document, clock: Clock, on_outage: OnOutage = "auto") -> None:
        self.clock = clock
        self.view = View(clock)
        self.passes = Passes(clock)
        self.observer: Callable[[Call, Reply], None] | None = None
        self.exchange = Exchange(store, document, self.view, clock, self._heard)
        self._fallback = Fallback(on_outage, self.view, self.passes, clock, self.defer)
        self._batches: GroupCommit[Request | None, Answer] = GroupCommit(self._commit, BATCH)
        self._deferred: deque[Request] = deque(maxlen=DEFERRED_LIMIT)
        self._engaged: set[str] = set()
        self._reported_at = float("-inf")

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
    def offline(self) -> bool:
        return self.exchange.failing

    def send(self, request: Request) -> Awaitable[Answer]:
        """Never raises over an outage: the worker then answers by itself, and tells the store later."""
        if type(request) is Ask and (gone := self.passes.ended(request.id)):
            return self._confirm(request, gone)
        return self._batches.submit(request)

    async def _confirm(self, ask: Ask, gone: Gone) -> Answer:
        """A store that lost data has forgotten the end, and would take the ticket's word."""
        answer = await self._batches.submit(ask._replace(intent=Intent.LOOK))
        return answer if isinstance(answer, Gone) else gone._replace(ago=LONG_AGO)

    def defer(self, request: Request) -> None:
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
        if self.clock.manual or self.clock.monotonic() - self.passes.heard_at > 2 * SYNC_INTERVAL:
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
        while self.view.snapshot.more and not self.offline:
            await self.flush()

    async def close(self) -> None:
        """Send what only this worker knows."""
        self._deferred += self.passes.take_activity(everything=True)
        if self._deferred:
            await self.flush()

    async def configure(self, edit: Edit | None = None, *, reset: bool = False) -> None:
        """Raises StoreUnavailableError, since an operator must know that nothing changed."""
        await self.exchange.run([], edit=edit, reset=reset)

    async def _commit(self, batch: list[Request | None]) -> list[Answer]:
        requests = [request for request in batch if request is not None]
        if self.clock.manual:  # time jumps, so this cannot wait for a sync
            self._engaged.update(self.passes.engaged.values())
        try:
            await self._catch_up()
            answers = iter(await self.exchange.run(requests, engaged=self._take_engaged()))
        except StoreUnavailableError:
            limits = self.exchange.limits(self.document)
            answers = iter([self._fallback.answer(request, limits) for request in requests])
        return [Gone(Reason.EXPIRED) if request is None else next(answers) for request in batch]

    async def _catch_up(self) -> None:
        """What is deferred goes first: the store must count an outage's admissions before it makes more."""
        while self._deferred or len(self._engaged) > BATCH:
            chunk = [self._deferred.popleft() for _ in range(min(len(self._deferred), BATCH))]
            try:
                await self.exchange.run(chunk, engaged=self._take_engaged())
            except BaseException:
                self._deferred.extendleft(reversed(chunk))
                raise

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
