"""What the operations of a room report."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from waitroom_mw.queue.client import LineClient
from waitroom_mw.queue.document import Change, Document, Phase
from waitroom_mw.queue.machine import poll_ttl
from waitroom_mw.queue.protocol import Totals
from waitroom_mw.queue.settings import FOR_VISITS, NAMES, UNKNOWN, Settings
from waitroom_mw.room.measuring.observation import Observation
from waitroom_mw.runtime.translations import translated

Ceiling: TypeAlias = Literal["code", "adaptive", "operator", "stock"]


class LineStatus(NamedTuple):
    """The figures of one key's line."""

    active: int
    waiting: int
    away: int
    capacity: int

    @property
    def inhabited(self) -> bool:
        return bool(self.active or self.waiting or self.away)


@dataclass(frozen=True, kw_only=True)
class Status:
    """A room at one moment, over all workers. Durations are in seconds."""

    room: str
    mode: Phase
    message: str | None
    """What visitors are shown."""
    active: int
    capacity: int
    """The setting, or the units that are left if those are fewer."""
    waiting: int
    """Present visitors."""
    away: int
    eta: int | None
    """For a visitor who joins now."""
    idle_timeout: float
    """The timeout in force."""
    completion_rate: float | None
    settings: Settings
    overrides: Mapping[str, Any]
    """The code's value of each setting that an operator has overridden."""
    totals: Totals
    changes: Sequence[Change]
    """The oldest first."""
    poll_budget: float = 0
    """Polls a second that the line may have."""
    polls: float | None = None
    """Joins and polls a second, over all workers. It is known only for a whole room."""
    longest_ttl: float = 0
    """What the last visitor in line is told."""
    lines: Mapping[str, LineStatus] = field(default_factory=dict)
    """For a room with `key`, the busiest first. The room's numbers are then their sums."""
    observation: Observation | None = None
    """None unless the room only observes."""
    ceiling: Ceiling = "code"
    """What sets `capacity`."""
    left: int | None = None
    """Units of the stock, with those that visitors inside may be about to buy. None without a stock."""
    taken: int = 0
    rebuilding: bool = False
    """True while nobody new is admitted, because the line is rebuilding itself after a loss of data."""
    data_lost_at: float | None = None
    """When the store last lost data, in seconds since the Unix epoch. None if it has not since a reset."""
    messages: Mapping[str, str] = field(default_factory=dict)
    """`message` by language. A plain one counts as English."""
    count_in_doubt: bool = False
    """True from when a sale in the room may have been lost, until `clear_doubt`."""

    @classmethod
    def of(cls, room: str, line: LineClient, count_in_doubt: bool = False) -> "Status":
        """The status as this worker last saw it."""
        seen, document, phase = line.view.snapshot, line.document, line.phase
        (capacity, ceiling), eta = _lowest_ceiling(line), None
        if (phase == "everyone" and ceiling != "stock") or (
            phase in ("open", "everyone") and not seen.waiting and seen.active < capacity
        ):
            eta = 0
        elif phase == "open":
            eta = line.view.eta(seen.waiting + 1)
        return cls(
            room=room,
            mode=phase,
            message=translated(document.shown(phase)),
            messages=document.shown(phase),
            active=seen.active,
            capacity=capacity,
            ceiling=ceiling,
            left=line.left,
            taken=seen.taken,
            count_in_doubt=count_in_doubt,
            rebuilding=seen.now < seen.quiet_until,
            data_lost_at=seen.born / 1e6 if seen.quiet_until else None,
            waiting=seen.waiting,
            away=seen.away,
            eta=eta,
            idle_timeout=seen.idle_timeout / 1000,
            completion_rate=None if seen.completion < 0 else seen.completion / 1e6,
            settings=document.settings,
            overrides={name: getattr(document.code, name) for name in document.overrides},
            totals=line.view.totals,
            changes=document.changes,
            poll_budget=round(document.settings.max_polls or line.exchange.budget),
            longest_ttl=poll_ttl(line.exchange.limits(document), seen.waiting) / 1000,
        )

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {
            "per": self.settings.per,
            "settings": live_settings(self.settings),
            "totals": self.totals._asdict(),
            "changes": [change._asdict() for change in self.changes],
            "lines": {key: line._asdict() for key, line in self.lines.items()},
            "observation": self.observation and dataclasses.asdict(self.observation),
        }


def live_settings(settings: Settings) -> dict[str, Any]:
    """The settings that an operator can change in this kind of room."""
    foreign = FOR_VISITS if settings.per == "request" else ("max_wait",)
    return {name: getattr(settings, name) for name in NAMES if name not in foreign}


def _lowest_ceiling(line: LineClient) -> tuple[int, Ceiling]:
    document, settings = line.document, line.settings
    left = 0 if settings.stock == UNKNOWN else line.left
    if left is not None and not settings.observe and (left < settings.capacity or line.phase == "everyone"):
        return left, "stock"
    return settings.capacity, _set_by(document)


def _set_by(document: Document) -> Ceiling:
    if document.overrides.get("capacity") == document.settings.capacity:
        return "operator"
    return "adaptive" if "capacity" in document.automatic else "code"


def ceiling_of_lines(room: Document, lines: Mapping[str, LineStatus]) -> Ceiling:
    """What sets the capacities in a room with `key`. It is never the stock, since each key has its own."""
    adaptive = room.automatic.get("capacity")
    if _set_by(room) == "adaptive" and lines and all(it.capacity != adaptive for it in lines.values()):
        return "code"
    return _set_by(room)


LIVE_STATES = ("present", "away", "inside", "lapsed")
"""Those of a visit that has not ended."""


@dataclass(frozen=True, kw_only=True)
class VisitStatus:
    id: str
    state: Literal[
        "present", "away", "inside", "lapsed", "completed", "left", "removed", "expired", "unknown"
    ]
    position: int | None = None
    """Of a present visitor."""
    expires_in: float | None = None
    """Seconds to the end of `max_stay` or of a hold, for one who is inside."""
    reference: str | None = None
    room: str | None = None
    """The room's name, or for the line of a key `room.key`."""
    joined_at: float | None = None
    """Seconds since the Unix epoch. The line itself knows it only from a present visitor's plain rank."""
    admitted_at: float | None = None
    """The same, for one who is inside or has lapsed."""

    def as_json(self) -> dict[str, Any]:
        """Return the API's form. An unknown visit has only `id`, `state`, `position` and `expires_in`."""
        members = list(vars(self).items())
        return dict(members[:4] if self.state == "unknown" else members)
