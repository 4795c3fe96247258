"""What a page's Content-Security-Policy lets our script do. The policy itself is never changed."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_SCRIPT = (b"script-src-elem", b"script-src", b"default-src")
_WORKER = (b"worker-src", b"child-src", b"script-src", b"default-src")
_CONNECT = (b"connect-src", b"default-src")
_NONCE = re.compile(rb"'nonce-([\w+/=-]+)'", re.IGNORECASE)
_STRICT_DYNAMIC = b"'strict-dynamic'"


class Permit(NamedTuple):
    nonce: str | None = None
    worker: bool = True
    obstacle: str | None = None


def permit(header_values: Iterable[bytes], host: bytes) -> Permit:
    result = Permit()
    for text in b",".join(header_values).split(b","):
        directives = [directive.split() for directive in reversed(text.split(b";"))]  # the first one counts
        policy = {words[0].lower(): words[1:] for words in directives if words}
        script, worker, connect = (_sources(policy, names) for names in (_SCRIPT, _WORKER, _CONNECT))
        if nonce := _NONCE.search(b" ".join(script)):
            result = result._replace(nonce=nonce[1].decode())
        elif _STRICT_DYNAMIC in script or not _allows_self(script, host):
            return Permit(obstacle="its Content-Security-Policy has neither a nonce nor 'self' for scripts")
        if not _allows_self(connect, host):
            return Permit(obstacle="its Content-Security-Policy needs connect-src 'self'")
        if _STRICT_DYNAMIC not in worker and not _allows_self(worker, host):
            result = result._replace(worker=False)
    return result


def _sources(policy: dict[bytes, list[bytes]], names: tuple[bytes, ...]) -> list[bytes]:
    return next((policy[name] for name in names if name in policy), [b"*"])


def _allows_self(sources: list[bytes], host: bytes) -> bool:
    ours = (b"'self'", b"*", b"https:", b"http:", host, b"https://" + host, b"http://" + host)
    return any(source.lower().rstrip(b"/") in ours for source in sources)
