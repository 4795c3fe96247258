"""A worker's picture of a line, as of the store's latest reply."""

from collections import deque

from waitroom_mw.queue import pacing
from waitroom_mw.queue.estimator import Estimator
from waitroom_mw.queue.protocol import Memory, Reply, Snapshot, Totals
from waitroom_mw.queue.settings import Settings
from waitroom_mw.runtime.clock import Clock


class View:
    def __init__(self, clock: Clock) -> None:
        self.snapshot = Snapshot._make([0] * len(Snapshot._fields))
        """All zeros before the first contact."""
        self.totals = Totals()
        self.estimator = Estimator()
        self._clock = clock
        self._seen_at = 0.0
        self._heads: deque[tuple[int, int]] = deque()  # (when, order), the orders rising

    def time(self) -> int:
        """The store's clock, carried forward on this worker's: its own wall clock may be wrong."""
        if not self.snapshot.epoch:
            return round(self._clock.time() * 1000)
        return self.snapshot.time + round((self._clock.monotonic() - self._seen_at) * 1000)

    def seconds(self) -> float:
        """`time`, in seconds."""
        return self.time() / 1000

    def eta(self, position: int) -> int | None:
        """Seconds until this position is admitted, or None if nothing measured says so."""
        return self.estimator.eta(position)

    def memory(self, revision: int) -> Memory:
        seen = self.snapshot
        return Memory(seen.epoch, seen.stamp, self._heads[0][1] if self._heads else 0, seen.floor, revision)

    def is_stale(self, reply: Reply) -> bool:
        """Calls from two event loops, or an operator's beside a visitor's, can overtake each other."""
        new, seen = reply.snapshot, self.snapshot
        if new.stamp == seen.stamp and new.epoch == seen.epoch:
            return new.revision < seen.revision
        return new.stamp < seen.stamp

    def update(self, reply: Reply, settings: Settings) -> None:
        snapshot = reply.snapshot
        if snapshot.floor != self.snapshot.floor or snapshot.epoch != self.snapshot.epoch:
            self.estimator = Estimator()
        self.snapshot, self.totals, self._seen_at = snapshot, reply.totals, self._clock.monotonic()
        self.estimator.observe(snapshot, reply.totals, settings)
        self._track_head(snapshot, round((settings.retention + pacing.FARTHEST_TTL) * 1000))

    def _track_head(self, snapshot: Snapshot, span: int) -> None:
        """The store has no order for those who are away, but each of them was present within `span`."""
        heads = self._heads
        while heads and (not snapshot.away or heads[-1][1] > snapshot.head):
            heads.pop()
        if not heads or (heads[-1][1] < snapshot.head and heads[-1][0] + 1000 <= snapshot.now):
            heads.append((snapshot.now, snapshot.head))
        while len(heads) > 1 and heads[1][0] < snapshot.now - span:
            heads.popleft()
