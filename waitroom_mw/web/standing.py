"""Where a visitor stands, as the gate finds it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from waitroom_mw.queue.protocol import Pass, Result, Wait
from waitroom_mw.runtime.cookies import Header
from waitroom_mw.web.request import Request
from waitroom_mw.web.tickets import Token

KNOWN = Pass(0, 0, 0)  # stands for a cached pass, where its times are of no interest


@dataclass(frozen=True)
class Refusal:
    """No ticket was issued. The visitor is to join again after `ttl`."""

    status: str
    ttl: float
    members: Mapping[str, object] = field(default_factory=dict)
    """More for the JSON answer."""


@dataclass(slots=True)
class Standing:
    answer: Result | Refusal | None
    """None without a ticket."""
    ticket: Token | None = None
    earlier: int | None = None
    """The Reason that an earlier ticket ended for."""
    cookies: Sequence[Header] = ()
    issued: str | None = None
    """What a client without cookies is to send from now on, if that has changed."""

    @property
    def live(self) -> bool:
        return type(self.answer) in (Wait, Pass)


@dataclass(slots=True)
class Arrival:
    """A visitor who is about to get a ticket. Features may change what it will be."""

    request: Request
    earlier: Standing
    id: str
    rank: int = 0
    """As in Token."""
    replaces: Token | None = None
    """A ticket whose place or pass the new one takes over, if that is still live."""
    ends: Token | None = None
    """A further ticket of the same visitor, which ends once the new one is issued."""
    page: str | None = None
    """Where the visitor can try again, if that is not the page that they asked for."""
