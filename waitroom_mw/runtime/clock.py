"""Time, real or moved by hand."""

import time
from collections.abc import Callable
from datetime import timedelta

from waitroom_mw.runtime.options import Duration


class Clock:
    """Real time until it is stopped. From then on, only `advance` moves it."""

    def __init__(self) -> None:
        self.manual = False
        self.time: Callable[[], float] = time.time
        """Seconds since the Unix epoch."""
        self.monotonic: Callable[[], float] = time.monotonic
        self._advanced = 0.0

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


class ManualClock(Clock):
    """A clock for tests: it stands still but for `advance(seconds)`, and drives either store."""

    def __init__(self) -> None:
        super().__init__()
        self.advance(0)
