"""Tickets and proofs of admission, as signed cookies or in the Waitroom-Ticket header.

    ticket  1.<id>.<order>.<flags>.<signature>
    proof   1.<id>.<end of the stay>.<flags>.<signature>

The 1 is the format. The flag `p` marks one that a worker issued by itself, during an outage. Digits
after it are a ticket's rank, or when a proof's hold began. In the header, a holder sends both tokens,
joined by a tilde.
"""

import functools
import re
from typing import NamedTuple

from waitroom_mw.runtime.cookies import MAX_VALUE, CookieReader, Header
from waitroom_mw.runtime.signing import Signer
from waitroom_mw.web.request import Request
from waitroom_mw.web.site import Site

FORMAT = "1"
HEADER = b"waitroom-ticket"
VERIFIED = 20_000  # tokens whose signature a worker remembers having checked
MOST_KEYS = 8  # lines of one room that a browser has tickets for
CACHED_LENGTH = 1200  # of a Cookie header that it remembers whole


class Token(NamedTuple):
    id: str
    time: int
    """A ticket's order, or when a proof's stay ends."""
    provisional: bool = False
    rank: int = 0
    """0 stands by order. A negative one is sealed: only the feature that gave it can read it."""

    @property
    def held_since(self) -> int:
        """A proof has no rank. That field says when its visitor was sent away under a hold, if they were."""
        return self.rank


class Codec:
    """One kind of token, for one room of one namespace. Any other's is no token."""

    def __init__(self, site: Site, room: str, kind: str, cookie: str, part: int) -> None:
        self._signer = Signer(site.secrets, site.namespace, room, kind)
        self._policy = site.cookies
        self._cookie = CookieReader(cookie)
        self._part = part

    def find(self, sent: bytes | None, cookies: bytes) -> Token | None:
        if sent and len(sent) <= 2 * MAX_VALUE:
            parts = sent.strip().split(b"~")
            if len(parts) > self._part and (token := _verify(self._signer, parts[self._part])):
                return token
        for value in self._cookie.values(cookies):
            if token := _verify(self._signer, value):
                return token
        return None

    def encode(self, token: Token) -> str:
        return self._signer.sign(
            f"{FORMAT}.{token.id}.{token.time}.{'p' * token.provisional}{token.rank or ''}"
        )

    def cookie(self, text: str, request: Request) -> Header:
        return self._policy.header(self._cookie.name, text, https=request.https)


class Tickets:
    """The tickets and proofs of one line. A room's name has no underscore, so it takes no other's cookie."""

    def __init__(self, site: Site, line: str) -> None:
        self.ticket = Codec(site, line, "ticket", f"waitroom_{line}", part=0)
        self.proof = Codec(site, line, "proof", f"waitroom_{line}_pass", part=1)
        self._policy = site.cookies
        room, _, key = line.partition(".")
        self._of_other_keys = key and re.compile(
            rf"\b(waitroom_{room}\.(?!{key}=)[\w-]+)(?<!_pass)={FORMAT}\.\w+\.(\d{{1,20}})\.", re.ASCII
        )

    def read(self, request: Request) -> tuple[Token | None, Token | None]:
        """The request's ticket, and its proof."""
        cookies, sent = request.headers.get(b"cookie", b""), request.headers.get(HEADER)
        return _read(self, cookies, sent) if sent or len(cookies) > CACHED_LENGTH else _cached(self, cookies)

    def cookies(self, ticket: str, request: Request) -> list[Header]:
        """Set a new ticket. In a room with `key`, the oldest of the browser's other tickets make way."""
        cookies = [self.ticket.cookie(ticket, request)]
        if self._of_other_keys:
            others = self._of_other_keys.findall(request.headers.get(b"cookie", b"").decode("latin-1"))
            for name, _ in sorted(others, key=lambda other: -int(other[1]))[MOST_KEYS - 1 : 2 * MOST_KEYS]:
                cookies += [
                    self._policy.header(it, None, https=request.https) for it in (name, f"{name}_pass")
                ]
        return cookies


def _read(tickets: Tickets, cookies: bytes, sent: bytes | None = None) -> tuple[Token | None, Token | None]:
    ticket = tickets.ticket.find(sent, cookies)
    proof = ticket and tickets.proof.find(sent, cookies)
    return ticket, proof if ticket and proof and proof.id == ticket.id else None


_cached = functools.lru_cache(VERIFIED)(_read)


@functools.lru_cache(2 * VERIFIED)
def _verify(signer: Signer, signed: bytes) -> Token | None:
    match (signer.verify(signed) or "").split("."):
        case [version, id, time, flags] if version == FORMAT:
            return Token(id, int(time), "p" in flags, int(flags.lstrip("p") or 0))
    return None
