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

    def read(self, request: Request) -> Token | None:
        if (sent := request.headers.get(HEADER)) and len(sent) <= 2 * MAX_VALUE:
            parts = sent.strip().split(b"~")
            if len(parts) > self._part and (token := self._decode(parts[self._part])):
                return token
        for value in self._cookie.values(request.headers):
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


def codecs(site: Site, room: str) -> tuple[Codec, Codec]:
    """For tickets and for proofs. A room's name has no underscore, so the cookie names cannot collide."""
    name = f"waitroom_{room}"
    return Codec(site, room, "ticket", name, part=0), Codec(site, room, "proof", f"{name}_pass", part=1)
