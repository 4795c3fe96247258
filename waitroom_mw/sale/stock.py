"""The `Stock` feature: a sale of so many units."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal

from waitroom_mw.display import typed
from waitroom_mw.display.wording import counted
from waitroom_mw.feature import (
    Answer,
    Arrival,
    Feature,
    Form,
    Host,
    Panel,
    Proceed,
    Request,
)
from waitroom_mw.room import Line, Room
from waitroom_mw.room.desk import outcomes
from waitroom_mw.room.stock.units import MOST_STOCK, UNKNOWN
from waitroom_mw.runtime import options
from waitroom_mw.runtime.options import Duration
from waitroom_mw.runtime.tasks import Job
from waitroom_mw.sale.stock_reader import StockReader

PATIENCE = 1  # seconds for which a newcomer, or a round of readings, waits for the shop's count


class Stock(Feature):
    """Lets nobody in for whom no unit is left. `units` becomes the live setting `stock`.

    It is a number, a mapping by key, or a sync or async function that returns how many the shop has left.
    The function is called `every` so often, and in a room with `key` it is given the key.

    Only the shop takes units, unless `counted_by` is "completion": then every completed visit takes one.
    """

    needs_visits = True

    restricts_entry = False

    def __init__(
        self,
        units: int | Mapping[Any, int] | Callable[..., int | Awaitable[int]],
        *,
        counted_by: Literal["shop", "completion"] | None = None,
        every: Duration = 1,
        rooms: Sequence[str] | None = None,
    ) -> None:
        super().__init__(rooms=rooms)
        options.one_of("counted_by", counted_by, ("shop", "completion", None))
        self._counted_by = counted_by
        every = options.seconds("every", every, 1, 3600)
        self._reader = StockReader(units, every) if callable(units) else None
        self._by_key: dict[str, int] | None = None
        self._units: int | None = None
        if isinstance(units, Mapping):
            self._by_key = {str(key): options.whole("units", it, 0, MOST_STOCK) for key, it in units.items()}
        elif not callable(units):
            self._units = options.whole("units", units, 0, MOST_STOCK)

    def settings(self, room: Room) -> Mapping[str, int | None]:
        if self._by_key is not None and not room.config.key:
            fix = f"use a number for {room!r}, which has no key, or name other rooms in rooms="
            raise options.bad("units", self._by_key, fix)
        return {"stock": self._units}

    def adjustments(self, room: Room) -> Mapping[str, str]:
        return {"stock": UNKNOWN} if self._reader else {}

    def install(self, host: Host) -> None:
        super().install(host)
        if not self._reader:
            host.backend.require_chosen("Stock", "sell the whole stock again")
        for room in self.rooms:
            if self._reader:
                self._reader.check_fit(room)
            elif room.config.complete_on and not self._counted_by:
                fix = (
                    f"{room!r} has complete_on, so say what takes a unit. "
                    'Use counted_by="shop" if your code reports each sale, '
                    'or "completion" if every visit that reaches those paths has bought one'
                )
                raise options.bad("counted_by", None, fix)
            room.lines.count_sales_by(self._counted_by or "shop")
            for key, units in (self._by_key or {}).items():
                room.lines.preset(key, stock=units)

    def jobs(self) -> Sequence[Job]:
        return [functools.partial(_read_counts, self._reader, it) for it in self.rooms if self._reader]

    async def join(self, arrival: Arrival, proceed: Proceed) -> Answer:
        if self._reader and (reading := self._reader.catch_up(arrival.visitor.line)):
            await asyncio.wait([reading], timeout=PATIENCE)
        return await proceed()

    async def panel(self, line: Line) -> Panel:
        if line.has_keys:
            return Panel("Stock", {"Each key has its own": "see the lines"})
        status, stock = line.last_status(), line.settings.stock
        if stock is None:
            return Panel("Stock", {"Left": "no limit"})
        facts: dict[str, str | int] = {"Left": UNKNOWN if status.left is None else status.left}
        warnings = await self._reader.warnings(line) if self._reader else []
        if stock != UNKNOWN and status.taken > stock and "stock" not in line.adjusted:
            warnings.append(
                f"Visits have taken {counted(status.taken, 'unit', 'units')}, but the stock is {stock:,}."
            )
        return Panel("Stock", facts | {"Taken": status.taken}, warnings)

    def forms(self) -> Mapping[str, Form]:
        return {"stock": Form("Add to the stock", _add, {"units": ""}, per_line=True)}


async def _read_counts(reader: StockReader, room: Room) -> None:
    if readings := reader.read_due(room):
        await asyncio.wait(readings, timeout=PATIENCE)


async def _add(line: Line, fields: Mapping[str, Any], request: Request) -> Mapping[str, Any]:
    options.only(fields, ["units", "key"], "field")
    units: Any = fields.get("units")
    units = typed.parse(units, "units") if isinstance(units, str) else units
    outcome = outcomes.of_restocking(line, await line.add_stock(units, key=fields.get("key")))
    return {"stock": line.settings.stock, "left": line.last_status().left} | outcome._asdict()
