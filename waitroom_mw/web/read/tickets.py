"""What a visitor's cookies carry: the ticket, the proof of admission, and where the visit came from.

    ticket  1.<id>.<order>.<p><r><o><rank>[.<first TTL>].<signature>
    proof   1.<id>.<end of the stay>.<p><start of a hold>.<signature>
    hold    1.<id>.<order>.<end of the hold>.<signature>
    receipt 1.<id>.<order>.<r><time of the last payment>.<digests of the receipts' addresses>.<signature>

The 1 is the format. A `p` marks one that a worker issued by itself, in a rush or an outage. A client
without cookies sends the ticket in the Waitroom-Ticket header, and as a holder both, joined by a tilde.
An `r` marks a visit that began at a receipt, and an `o` one that began while the room only observed. In a
receipt, the `r` marks a payment that led out of the room, as to a bank.
"""

import functools
import re
from typing import Generic, NamedTuple, Self, TypeVar

from waitroom_mw.queue.ids import LineId
from waitroom_mw.runtime.cookies import MAX_VALUE, CookieReader, Header
from waitroom_mw.runtime.signing import Signer, digest
from waitroom_mw.web.read.site import Site

FORMAT = "1"
HEADER = b"waitroom-ticket"
VERIFIED = 8192  # tickets whose signature a worker remembers; more would lengthen garbage collections
MOST_KEYS = 8  # lines of one room that a browser has tickets for
CACHED_LENGTH = 1200  # of a Cookie header that a worker remembers whole
LONGEST_REFERER = 600
MOST_SHOWN = 8  # receipts that a browser is known to have shown


class Ticket(NamedTuple):
    id: str
    order: int
    provisional: bool = False
    rank: int = 0
    """0 stands by order. A negative one is sealed: only the feature that gave it can read it."""
    first_ttl: int = 0
    """In seconds, for one issued in a rush: it may be that long before the store hears of it."""
    from_receipt: bool = False
    """The visit began at a path of `complete_on`, so seeing that page is no purchase."""
    observed: bool = False
    """It was issued while the room only observed."""

    def dump(self) -> str:
        marks = "p" * self.provisional + "r" * self.from_receipt + "o" * self.observed
        text = f"{self.id}.{self.order}.{marks}{self.rank or ''}"
        return f"{text}.{self.first_ttl}" if self.first_ttl else text

    @classmethod
    def load(cls, id: str, order: str, marked: str, first_ttl: str = "0") -> Self:
        if marked == f"p{order}":  # another spelling of the mark o
            marked = "o"
        rank = int(marked.lstrip("pro") or 0)
        return cls(id, int(order), "p" in marked, rank, int(first_ttl), "r" in marked, "o" in marked)


class Proof(NamedTuple):
    """Evidence that a ticket was admitted."""

    id: str
    stay_ends: int
    provisional: bool = False
    held_since: int = 0

    def dump(self) -> str:
        return f"{self.id}.{self.stay_ends}.{'p' * self.provisional}{self.held_since or ''}"

    @classmethod
    def load(cls, id: str, stay_ends: str, marked: str) -> Self:
        return cls(id, int(stay_ends), "p" in marked, int(marked.lstrip("p") or 0))


class Hold(NamedTuple):
    """Evidence that a visit was sent to another site, which may post the visitor back without the ticket."""

    id: str
    order: int
    ends: int

    def dump(self) -> str:
        return f"{self.id}.{self.order}.{self.ends}"

    @classmethod
    def load(cls, id: str, order: str, ends: str) -> Self:
        return cls(id, int(order), int(ends))


class Receipt(NamedTuple):
    """Evidence of a browser's latest completed visit, and of the receipts that it has shown."""

    id: str
    order: int
    paid_at: int = 0
    """When the browser sent its last write, if that may have been a payment."""
    went_away: bool = False
    shown: str = ""
    """The digests of their addresses, the latest first."""

    def has_shown(self, address: str) -> bool:
        return _short_digest(address) in self.shown

    def showing(self, address: str) -> Self:
        mark = _short_digest(address)
        return self._replace(shown=(mark + self.without(address).shown)[: MOST_SHOWN * len(mark)])

    def without(self, address: str) -> Self:
        return self._replace(shown=self.shown.replace(_short_digest(address), ""))

    def dump(self) -> str:
        return f"{self.id}.{self.order}.{'r' * self.went_away}{self.paid_at}.{self.shown}"

    @classmethod
    def load(cls, id: str, order: str, marked: str, shown: str = "") -> Self:
        return cls(id, int(order), int(marked.lstrip("r")), "r" in marked, shown)


def _short_digest(address: str) -> str:
    return digest(address)[:7] + "-"


T = TypeVar("T", Ticket, Proof, Hold, Receipt)


class Codec(Generic[T]):
    """Signs and finds one kind of cookie, for one line of one namespace. It accepts no other's."""

    def __init__(self, site: Site, line: LineId, kind: type[T], suffix: str) -> None:
        self.kind: type[T] = kind
        self.signer = Signer(site.secrets, site.namespace, str(line), kind.__name__.lower())
        self.cookie = CookieReader(f"waitroom_{line}{suffix}")

    def find(self, in_header: list[bytes], cookies: bytes) -> T | None:
        for signed in (*in_header, *self.cookie.values(cookies)):
            if fields := _verify(self.signer, signed):
                return self.kind.load(*fields)
        return None

    def encode(self, value: T) -> str:
        return self.signer.sign(f"{FORMAT}.{value.dump()}")


class Tickets:
    """The cookies of one line. A room's name has no underscore, so it takes no other's cookie."""

    def __init__(self, site: Site, line: LineId) -> None:
        self.ticket = Codec(site, line, Ticket, "")
        self.proof = Codec(site, line, Proof, "_pass")
        self.hold = Codec(site, line, Hold, "_hold")
        self.receipt = Codec(site, line, Receipt, "_done")
        self.set_cross_site = site.cookies.cross_site_header
        self.referer = CookieReader(f"waitroom_{line.room}_from", LONGEST_REFERER)
        """It is not signed, since a visitor can send any Referer anyway."""
        self.set_cookie = site.cookies.header
        self._of_other_keys = line.key and re.compile(
            rf"\b(waitroom_{line.room}\.(?!{line.key}=)[\w-]+)(?<!_pass)(?<!_hold)(?<!_done)"
            rf"={FORMAT}\.\w+\.(\d{{1,20}})\.",
            re.ASCII,
        )

    def read(self, cookies: bytes, header: bytes = b"") -> tuple[Ticket | None, Proof | None]:
        parts = header.strip().split(b"~") if 0 < len(header) <= 2 * MAX_VALUE else []
        ticket = self.ticket.find(parts[:1], cookies)
        proof = ticket and self.proof.find(parts[1:2], cookies)
        return ticket, proof if ticket and proof and proof.id == ticket.id else None

    def set_ticket(self, signed: str, cookies: bytes, https: bool) -> list[Header]:
        """In a room with `key`, the oldest of the browser's other tickets make way for it."""
        headers = [self.set_cookie(self.ticket.cookie.name, signed, https=https)]
        if self._of_other_keys:
            others = self._of_other_keys.findall(cookies.decode("latin-1"))
            for name, _ in sorted(others, key=lambda other: -int(other[1]))[MOST_KEYS - 1 : 2 * MOST_KEYS]:
                names = [name, f"{name}_pass"] + [f"{name}_done"] * (f"{name}_done=".encode() in cookies)
                headers += [self.set_cookie(it, None, https=https) for it in names]
        return headers


read_cached = functools.lru_cache(VERIFIED)(Tickets.read)


@functools.lru_cache(VERIFIED)
def _verify(signer: Signer, signed: bytes) -> list[str] | None:
    version, *fields = (signer.verify(signed) or "").split(".")
    return fields if version == FORMAT else None
