"""A time limit that a busy or blocked event loop cannot use up."""

import asyncio
import time
from collections.abc import Callable

LOOKS = 60  # how often an idle loop looks at the time within the limit
TURNS = 40  # a new connection to Redis needs 17 turns of the loop, and a call 3


class Deadline:
    """Calls `then` once `seconds` have passed and the event loop has had `turns` to hear an answer.

    On an idle loop only the time counts. On a busy one an answer can lie unread for many turns, and
    that is not the fault of whoever sent it.
    """

    __slots__ = ("_ends", "_step", "_then", "_timer", "_turns")

    def __init__(self, seconds: float, then: Callable[[], object], turns: int = TURNS) -> None:
        self._ends = time.monotonic() + seconds
        self._step = seconds / LOOKS * TURNS / turns
        self._then, self._turns = then, turns

    def __enter__(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._step, self._look)

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()

    def _look(self) -> None:
        self._turns -= 1
        if self._turns > 0 or time.monotonic() < self._ends:
            self.__enter__()
        else:
            self._then()
