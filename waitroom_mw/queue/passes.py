"""What one worker knows of the holders, so that their requests need no round trip."""

from itertools import islice

from waitroom_mw.queue.protocol import Extend, Gone, Pass
from waitroom_mw.runtime.clock import Clock
from waitroom_mw.runtime.lru import Recent

LIMIT = 100_000
ENDED_LIMIT = 10_000
MARGIN = 2.0  # this close to its end, a lease is renewed on the request's path and not behind it
TRUST = 1.0  # how long the cache counts without news from the store


class Passes:
    def __init__(self, clock: Clock) -> None:
        self.heard_at = float("-inf")
        """When the latest answered call was sent."""
        self.engaged: dict[object, str] = {}
        """Each open response and WebSocket, with the id of its holder."""
        self._clock = clock
        self.held: Recent[str, tuple[float, float]] = Recent(LIMIT)  # id: ends of lease and of stay
        self._ended: Recent[str, tuple[int, float]] = Recent(ENDED_LIMIT)  # id: reason, and when
        self._active: dict[str, float] = {}  # id of a cached pass: latest activity that is still to send

    def holds(self, id: str, active: bool) -> bool:
        """Whether the pass is certain. Under a manual clock none is, so activity is sent at once."""
        entry = self.held.get(id)
        if entry is None or self._clock.manual:
            return False
        now = self._clock.monotonic()
        if entry[0] - now < MARGIN or now - self.heard_at > TRUST:
            return False
        if active:
            self._active[id] = now
        return True

    def known(self, id: str, active: bool) -> Pass | None:
        if id not in self.held or not self.holds(id, active):
            return None
        (lease_ends, stay_ends), now = self.held[id], self._clock.monotonic()
        return Pass(0, int((lease_ends - now) * 1000), int((stay_ends - now) * 1000))

    def remember(self, id: str, answer: Pass, at: float) -> None:
        self.held.put(id, (at + answer.lease / 1000, at + answer.stay / 1000))

    def forget(self, id: str) -> None:
        self.held.pop(id, None)

    def forget_all(self) -> None:
        self.held.clear()

    def last_known(self, id: str) -> tuple[float, float] | None:
        """Seconds left of the lease and the stay, for a pass that was live at the last contact."""
        entry, now = self.held.get(id), self._clock.monotonic()
        return (entry[0] - now, entry[1] - now) if entry and entry[0] > self.heard_at else None

    def ids(self) -> list[str]:
        """Of the passes that were live at the last contact."""
        return [id for id, (lease_ends, _) in list(self.held.items()) if lease_ends > self.heard_at]

    def prune(self) -> None:
        for id, (lease_ends, _) in list(islice(self.held.items(), 1000)):
            if lease_ends < self.heard_at:
                self.forget(id)

    def mark_ended(self, id: str, reason: int) -> None:
        self.forget(id)
        if id not in self._ended:
            self._ended.put(id, (reason, self._clock.monotonic()))

    def ended(self, id: str) -> Gone | None:
        entry = self._ended.get(id)
        return entry and Gone(entry[0], int((self._clock.monotonic() - entry[1]) * 1000))

    def note_activity(self, id: str) -> None:
        if len(self._active) < LIMIT:
            self._active[id] = self._clock.monotonic()

    @property
    def has_activity(self) -> bool:
        return bool(self._active)

    def take_activity(self, everything: bool) -> list[Extend]:
        """A busy holder is reported once in a while, and sooner only if their lease would run short."""
        now = self._clock.monotonic()
        if everything:
            due, self._active = self._active, {}
        else:
            short = [id for id in self._active if self.held.get(id, (0,))[0] < now + 2 * MARGIN]
            due = {id: self._active.pop(id) for id in short}
        return [Extend(id, int((now - at) * 1000)) for id, at in due.items()]
