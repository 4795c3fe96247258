"""Time, real or moved by hand."""

import time
from collections.abc import Callable
from datetime import timedelta

from waitroom_mw.runtime.options import Duration

BREAK = 1.5  # seconds without a pulse, after which a worker counts as having been stopped or blocked


class Clock:
    """Real time until it is stopped. From then on, only `advance` moves it."""

    def __init__(self) -> None:
        self.manual = False
        self.time: Callable[[], float] = time.time
        """Seconds since the Unix epoch."""
        self.monotonic: Callable[[], float] = time.monotonic
        self._advanced = 0.0
        self._pulse_at = self._woke_at = float("-inf")

    def pulse(self) -> float:
        """Note that the worker is running, and return for how many seconds it has done so without a break."""
        now = self.monotonic()
        if now - self._pulse_at > BREAK:
            self._woke_at = now
        self._pulse_at = now
        return now - self._woke_at

    def blocked(self) -> bool:
        """For another thread to ask: whether the pulse has stopped."""
        return self.monotonic() - self._pulse_at > BREAK

    def advance(self, seconds: Duration) -> None:
        if isinstance(seconds, timedelta):
            seconds = seconds.total_seconds()
        if not seconds >= 0:
            raise ValueError(f"cannot advance by {seconds!r} seconds: time only moves forward")
        if not self.manual:
            # Whole seconds keep sums such as 0.1 + 299.9 exact to the millisecond.
            wall, steady = int(time.time()) + 1, int(time.monotonic()) + 1
            self.time = lambda: wall + self._advanced
            self.monotonic = lambda: steady + self._advanced
            self.manual = True
        self._advanced += seconds
        self._pulse_at, self._woke_at = self.monotonic(), float("-inf")  # the workers were there all along


class ManualClock(Clock):
    """A clock for tests: it stands still but for `advance(seconds)`, and drives either store."""

    def __init__(self) -> None:
        super().__init__()
        self.advance(0)
