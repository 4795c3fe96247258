"""Tickets and proofs of admission, as signed cookies or in the Waitroom-Ticket header.

    ticket  1.<id>.<order>.<flags>.<signature>
    proof   1.<id>.<end of the stay>.<flags>.<signature>

The 1 is the format. The flag `p` marks one that a worker issued by itself, during an outage. In the
header, a holder sends both, joined by a tilde.
"""

import functools
from typing import NamedTuple

from waitroom_mw.runtime.cookies import MAX_VALUE, CookieReader, Header
from waitroom_mw.runtime.signing import Signer
from waitroom_mw.web.request import Request
from waitroom_mw.web.site import Site

FORMAT = "1"
HEADER = b"waitroom-ticket"
VERIFIED = 20_000  # tokens whose signature a worker remembers having checked
CACHED_LENGTH = 600  # of a Cookie header that it remembers whole


class Token(NamedTuple):
    id: str
    time: int
    """A ticket's order, or when a proof's stay ends."""
    provisional: bool = False


class Codec:
    """One kind of token, for one room of one namespace. Any other's is no token."""

    def __init__(self, site: Site, room: str, kind: str, cookie: str, part: int) -> None:
        self._signer = Signer(site.secrets, site.namespace, room, kind)
        self._policy = site.cookies
        self._cookie = CookieReader(cookie)
        self._part = part
        self._decode = functools.lru_cache(VERIFIED)(self._verify)

    def find(self, sent: bytes | None, cookies: bytes) -> Token | None:
        if sent and len(sent) <= 2 * MAX_VALUE:
            parts = sent.strip().split(b"~")
            if len(parts) > self._part and (token := self._decode(parts[self._part])):
                return token
        for value in self._cookie.values(cookies):
            if token := self._decode(value):
                return token
        return None

    def encode(self, token: Token) -> str:
        return self._signer.sign(f"{FORMAT}.{token.id}.{token.time}.{'p' * token.provisional}")

    def cookie(self, text: str, request: Request) -> Header:
        return self._policy.header(self._cookie.name, text, https=request.https)

    def _verify(self, signed: bytes) -> Token | None:
        match (self._signer.verify(signed) or "").split("."):
            case [version, id, time, flags] if version == FORMAT:
                return Token(id, int(time), "p" in flags)
        return None


class Tickets:
    """The tickets and proofs of one room. Its name has no underscore, so cookie names cannot collide."""

    def __init__(self, site: Site, room: str) -> None:
        self.ticket = Codec(site, room, "ticket", f"waitroom_{room}", part=0)
        self.proof = Codec(site, room, "proof", f"waitroom_{room}_pass", part=1)
        self._cached = functools.lru_cache(VERIFIED)(self._read)

    def read(self, request: Request) -> tuple[Token | None, Token | None]:
        """The request's ticket, and its proof."""
        cookies, sent = request.headers.get(b"cookie", b""), request.headers.get(HEADER)
        return self._read(cookies, sent) if sent or len(cookies) > CACHED_LENGTH else self._cached(cookies)

    def _read(self, cookies: bytes, sent: bytes | None = None) -> tuple[Token | None, Token | None]:
        ticket = self.ticket.find(sent, cookies)
        proof = ticket and self.proof.find(sent, cookies)
        return ticket, proof if ticket and proof and proof.id == ticket.id else None
