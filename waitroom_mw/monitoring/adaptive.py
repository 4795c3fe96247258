"""The `AdaptiveCapacity` feature."""

import functools
import json
from collections.abc import Mapping, Sequence

from waitroom_mw.errors import ConfigError
from waitroom_mw.feature import Feature, Host, Panel
from waitroom_mw.monitoring.governor import LONGEST_PERIOD, PERIOD, Course, Governor
from waitroom_mw.room import Line, Room
from waitroom_mw.runtime import options
from waitroom_mw.runtime.options import Duration
from waitroom_mw.runtime.tasks import Job

KEPT = 3600


class AdaptiveCapacity(Feature):
    """Moves capacity between `floor` and `ceiling`, starting from the room's own.

    It aims for 95% of good answers within `latency`, and for no more than the share `errors` of 5xx.
    """

    def __init__(
        self,
        *,
        floor: int,
        ceiling: int,
        latency: Duration = 1,
        errors: float = 0.05,
        rooms: Sequence[str] | None = None,
    ) -> None:
        super().__init__(rooms=rooms)
        latency = options.seconds("latency", latency, 0.002, 60)
        self._governor = Governor(floor=floor, ceiling=ceiling, latency=latency, errors=errors)

    def adjustments(self, room: Room) -> Mapping[str, int]:
        if room.config.key:
            raise ConfigError(f"AdaptiveCapacity cannot steer {room!r}, which has key: name others in rooms=")
        return {"capacity": int(self._governor.clamp(room.config.settings.capacity))}

    def install(self, host: Host) -> None:
        super().install(host)
        for room in self.rooms:
            room.line.storage.measure_traffic()

    def jobs(self) -> Sequence[Job]:
        return [functools.partial(self._steer, room) for room in self.rooms]

    async def panel(self, line: Line) -> Panel:
        governor = self._governor
        facts: dict[str, str | int] = {
            "Range": f"{governor.floor:,} to {governor.ceiling:,}",
            "Its capacity": line.adjusted.get("capacity", line.config.settings.capacity),
            "Latency target, 95%": f"{governor.latency * 1000:,.0f} ms",
        }
        if "capacity" in line.last_status().overrides:
            facts["Resting"] = "capacity is overridden"
        return Panel("Adaptive capacity", facts)

    async def _steer(self, room: Room) -> None:
        """Whichever worker first finds a period over judges it, from the counts of all."""
        table, governor = room.line.table("adaptive"), self._governor
        text = await table.get("course")
        await room.line.refresh()
        now, status = room.line.now(), room.line.last_status()
        since, before, stored = json.loads(text) if text else (0, None, [0])
        if now < since + PERIOD:
            return
        counts, capacity = (
            await room.line.storage.measure_traffic().counts(),
            room.line.adjusted.get("capacity", 0),
        )
        left = status.capacity if status.ceiling == "stock" else None
        course, lately = Course(*stored), counts.since(before or {})
        if int(course.capacity) != capacity:
            course = course._replace(capacity=capacity or room.config.settings.capacity)
        if before is not None and "capacity" not in status.overrides and status.mode != "everyone":
            if governor.can_judge(lately, now - since):
                course = governor.steer(course, lately, status.active, now, left)
            elif now < since + LONGEST_PERIOD:
                return
        wanted = int(governor.clamp(course.capacity))
        if (
            await table.put("course", json.dumps([now, counts, course]), KEPT, expect=text)
            and wanted != capacity
        ):
            await room.adjust(capacity=wanted)
