"""Invitation links. One is only a signature, so minting needs no store and no running app."""

import time
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from waitroom_mw.errors import ConfigError
from waitroom_mw.feature import local_url
from waitroom_mw.runtime import options
from waitroom_mw.runtime.options import Duration
from waitroom_mw.runtime.signing import SecretOption, Signer, given_secrets, new_id

WEEK = 7 * 86_400
FORMAT = 1


class Invitation(NamedTuple):
    id: str
    uses: int
    expires_at: int
    next: str


def invitation_link(
    url: str,
    *,
    room: str = "default",
    uses: int = 1,
    expires_in: Duration = WEEK,
    secret: SecretOption | None = None,
    namespace: str = "waitroom",
    url_prefix: str = "/_waitroom",
    now: float | None = None,
) -> str:
    """A link that joins `room` (`{room}.{key}` for the line of a key), and then leads to `url`.

    `secret`, `namespace` and `url_prefix` are the middleware's; the last with any root path before it.
    """
    secrets = given_secrets(secret)
    if secrets is None:
        raise ConfigError("secret=None: an invitation needs the app's own, as secret= or WAITROOM_SECRET")
    parts = urlsplit(str(url).strip())
    if parts.scheme not in ("http", "https") or not parts.netloc:
        raise options.bad(
            "url", url, 'use the whole address of the page, such as "https://shop.example/checkout"'
        )
    lasts = options.seconds("expires_in", expires_in, 1, 366 * 86_400)
    invitation = Invitation(
        id=new_id(),
        uses=options.whole("uses", uses, 1, 10_000_000),
        expires_at=round((time.time() if now is None else now) + lasts),
        next=local_url(parts._replace(scheme="", netloc="").geturl()),
    )
    token = _signer(secrets, namespace, room).pack([FORMAT, *invitation])
    return f"{parts.scheme}://{parts.netloc}{url_prefix.rstrip('/')}/{room}/invite?token={token}"


def read(secrets: Sequence[str], namespace: str, room: str, token: str | None) -> Invitation | None:
    found = _signer(secrets, namespace, room).unpack(token)
    return Invitation(*found[1:]) if found and found[0] == FORMAT else None


def _signer(secrets: Sequence[str], namespace: str, room: str) -> Signer:
    return Signer(secrets, namespace, room, "invitation")
