"""Who may look, and who may steer."""

import hmac
import math
from collections.abc import Mapping
from typing import Literal, TypeAlias

from starlette.datastructures import Secret

from waitroom_mw.errors import ConfigError
from waitroom_mw.feature import Host, Request
from waitroom_mw.runtime.cookies import CookiePolicy, CookieReader, Header
from waitroom_mw.runtime.lru import Recent
from waitroom_mw.runtime.signing import Signer, digest

Role: TypeAlias = Literal["operator", "viewer"]

SHORTEST_TOKEN = 16
FEWEST_CHARACTERS = 6
SIGNED_IN_FOR: dict[Role, int] = {"operator": 12 * 3600, "viewer": 30 * 86_400}
FREE_GUESSES = 10
GUESS_EVERY = 5  # seconds, after those
_COOKIE = CookieReader("waitroom_admin")


def checked_token(option: str, value: object) -> str:
    """An error never shows it."""
    token = str(value).strip() if isinstance(value, str | Secret) else ""
    if len(token) < SHORTEST_TOKEN or len(set(token)) < FEWEST_CHARACTERS or not token.isascii():
        raise ConfigError(
            f"{option} is {'weak' if token else 'missing'}: use {SHORTEST_TOKEN} or more random ASCII "
            "characters, such as the output of `waitroom secret`"
            + ("" if token or option != "token" else ", and put them in WAITROOM_ADMIN_TOKEN")
        )
    return token


class Access:
    def __init__(self, tokens: Mapping[Role, str], host: Host) -> None:
        self._digests = {role: digest(token) for role, token in tokens.items()}  # of equal length
        # A new token signs out everyone who came with the old one.
        self._signers = {role: Signer(host.secrets, host.namespace, it) for role, it in self._digests.items()}
        self._path = f"{host.url_prefix}/admin"
        self._clock = host.backend.clock
        self._debts: Recent[str, float] = Recent(10_000)  # address: when its wrong guesses are paid off

    def must_wait(self, request: Request) -> int:
        """Seconds until this address may try a token again."""
        debt = self._debts.get(request.client, 0) - self._clock.time()
        return max(0, math.ceil(debt - (FREE_GUESSES - 1) * GUESS_EVERY))

    def role_of_token(self, token: str, request: Request) -> Role | None:
        given = digest(token.strip())
        matches = [role for role, known in self._digests.items() if hmac.compare_digest(given, known)]
        if not matches:
            paid_off = max(self._debts.get(request.client, 0), self._clock.time())
            self._debts.put(request.client, paid_off + GUESS_EVERY)
        return matches[0] if matches else None

    def role_of_cookie(self, request: Request) -> Role | None:
        for value in _COOKIE.values(request.headers.get(b"cookie", b"")):
            for role, signer in self._signers.items():
                if int(signer.verify(value) or 0) > self._clock.time():
                    return role
        return None

    def cookie(self, role: Role | None, request: Request) -> Header:
        """Sign in, or with None out."""
        lasts = SIGNED_IN_FOR[role or "operator"]
        value = role and self._signers[role].sign(str(int(self._clock.time()) + lasts))
        policy = CookiePolicy({"path": request.url(self._path), "max_age": lasts})
        return policy.header(_COOKIE.name, value, https=request.https)
