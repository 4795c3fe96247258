"""The session cookie: `1.<id>.<version>.<signature>`, and no data.

The version lets a browser read its own writes: a worker whose copy is older fetches. When two of a
browser's requests write at once, their cookies can arrive in either order, so the later write also
sets a short-lived second cookie that has every worker fetch.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from waitroom_mw.runtime.cookies import CookieOptions, CookiePolicy, CookieReader, Header
from waitroom_mw.runtime.signing import Signer
from waitroom_mw.sessions.cache import Copy

FORMAT = "1"
VERIFIED = 50_000
CACHED_HEADERS = 10_000
CACHED_LENGTH = 1024
RACE_LASTS = 3  # seconds; by then every cache has heard of both writes


class Claim(NamedTuple):
    id: str
    version: int
    needs: float
    """The oldest cached version that will do."""


class SessionCookie:
    def __init__(self, name: str, secrets: Sequence[str], attributes: CookieOptions) -> None:
        self._reader = CookieReader(name)
        self._policy = CookiePolicy(attributes)
        self._race_name = f"{name}_race"
        self._race = f"{self._race_name}=".encode()
        self._race_policy = CookiePolicy({**attributes, "max_age": RACE_LASTS})
        self._signer = Signer(secrets, "session")
        self._decode = functools.lru_cache(VERIFIED)(self._verify)
        self.read_cached = functools.lru_cache(CACHED_HEADERS)(self.read)
        """For a Cookie header of up to CACHED_LENGTH."""
        self.max_age = self._policy.max_age

    def write(self, copy: Copy, claim: Claim | None) -> list[Header]:
        value = copy.id and self._signer.sign(f"{FORMAT}.{copy.id}.{copy.version}")
        headers = [self._policy.header(self._reader.name, value, https=False)]
        if claim and claim.id == copy.id and copy.version != claim.version + 1:
            headers.append(self._race_policy.header(self._race_name, "1", https=False))
        return headers

    def read(self, header: bytes) -> Claim | None:
        for value in self._reader.values(header):
            if claim := self._decode(value):
                return claim._replace(needs=float("inf")) if self._race in header else claim
        return None

    def _verify(self, signed: bytes) -> Claim | None:
        match (self._signer.verify(signed) or "").split("."):
            case [format, id, version] if format == FORMAT:
                return Claim(id, int(version), int(version))
        return None
