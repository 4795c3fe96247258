"""When the lines of a room were sold out, as a replay of its journal finds it."""

from collections import defaultdict
from dataclasses import dataclass

from waitroom_mw.journal.entries import Entry

SOLD_OUT = "sold_out"
"""The `detail` of TURNED_AWAY. A worker notes one with no requests as soon as it sees a sell-out."""


@dataclass
class SellOut:
    """Times are in milliseconds since the Unix epoch."""

    at: int
    until: int | None = None
    """The next admission, if there has been one."""


class SellOuts:
    def __init__(self) -> None:
        self.of_line: dict[str, list[SellOut]] = {}
        self._last_sale = defaultdict[str, int](int)
        self._last_supply = defaultdict[str, int](int)

    def note_sale(self, entry: Entry) -> None:
        self._last_sale[entry.key] = entry.at

    def note_new_stock(self, entry: Entry) -> None:
        self._last_supply[entry.key] = entry.at

    def note_admission(self, entry: Entry) -> None:
        self._last_supply[entry.key] = entry.at
        if current := self._current(entry.key):
            current.until = entry.at

    def note_refusal(self, entry: Entry) -> None:
        """A refusal is recorded late, so the sell-out is dated by the sale or the change that caused it."""
        supplied = max(self._last_supply[entry.key], self._last_supply[""])
        if entry.at >= supplied and not self._current(entry.key):
            at = max(supplied, self._last_sale[entry.key]) or entry.at
            self.of_line.setdefault(entry.key, []).append(SellOut(at))

    def in_order(self) -> list[tuple[str, SellOut]]:
        """Those of all lines, each with its line's key."""
        found = ((key, it) for key, sell_outs in self.of_line.items() for it in sell_outs)
        return sorted(found, key=lambda pair: pair[1].at)

    def cover(self, key: str, at: int) -> bool:
        return any(it.at <= at < (it.until or at + 1) for it in self.of_line.get(key, ()))

    def _current(self, key: str) -> SellOut | None:
        found = self.of_line.get(key)
        return found[-1] if found and found[-1].until is None else None
