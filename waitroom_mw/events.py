"""What a room tells its listeners. Each event is told on the one worker that saw it happen."""

from dataclasses import dataclass

__all__ = ["Admitted", "Completed", "Event", "Joined", "Lapsed", "Left", "Outage", "VisitEvent"]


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
    """A visitor gave up the place or the slot."""


@dataclass(frozen=True, kw_only=True)
class Outage(Event):
    """This worker lost Redis, or has it back."""

    over: bool
