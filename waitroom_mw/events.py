"""What a room tells its listeners. Each event is told on the one worker that saw it happen."""

from dataclasses import dataclass

__all__ = [
    "Admitted", "Away", "Back", "Completed", "Event", "Expired", "Joined", "Lapsed", "Left", "ManyAway",
    "Outage", "TurnedAway", "VisitEvent",
]  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Event:
    room: str
    """`{room}.{key}` for the line of a key."""
    at: float
    """Seconds since the Unix epoch."""


@dataclass(frozen=True, kw_only=True)
class VisitEvent(Event):
    visit_id: str


class Joined(VisitEvent):
    """A ticket was issued."""


class Away(VisitEvent):
    """A waiter's poll is overdue, as when the tab was closed. They keep their place for `retention`."""


@dataclass(frozen=True, kw_only=True)
class ManyAway(Event):
    """Over 5,000 waiters, nearly the whole line, went away at once. None of them gets an Away."""

    count: int


class Back(VisitEvent):
    """A waiter who was away has polled again."""


class Expired(VisitEvent):
    """A waiter who was away, or a holder who lapsed, did not come back in time."""


@dataclass(frozen=True, kw_only=True)
class TurnedAway(Event):
    """A newcomer asked for a ticket, and got none."""

    reason: str
    """The answer's `detail`, or else its status, such as `full` or `closed`."""


@dataclass(frozen=True, kw_only=True)
class Admitted(VisitEvent):
    """A visitor got a slot, or regained one after a lapse."""

    waited: float
    """Seconds since the ticket was issued."""


class Lapsed(VisitEvent):
    """A holder fell silent, and lost the slot."""


class Completed(VisitEvent):
    """A holder was done."""


class Left(VisitEvent):
    """A visitor gave up the place or the slot, or an operator ended the visit."""


@dataclass(frozen=True, kw_only=True)
class Outage(Event):
    """This worker lost Redis, or has it back."""

    over: bool
