"""Which headers pass the gateway, and those by which it speaks with the upstream."""

import functools
import logging
import re
from collections.abc import Sequence

from aiohttp import ClientResponse
from starlette.types import Scope

from waitroom_mw.runtime.cookies import Header
from waitroom_mw.web.visit import SCOPE_KEY, Visit, get_visit

logger = logging.getLogger("waitroom_mw")

_HOP_BY_HOP = frozenset({
    b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"proxy-connection",
    b"te", b"trailer", b"transfer-encoding", b"upgrade",
    b"expect",  # uvicorn answers it, when the body is first read
})  # fmt: skip
_COMPLETE = re.compile(r"complete(?:(?:[\s;]+units)?\s*=\s*(?P<units>[0-9]{1,6}))?")
_HOLD = re.compile(r"hold\s*=\s*(?P<seconds>[0-9]+(?:\.[0-9]+)?)")


def end_to_end(headers: Sequence[Header]) -> list[Header]:
    """The headers without those that concern only one connection. Names are in lower case."""
    dropped = _HOP_BY_HOP
    for name, value in headers:
        if name == b"connection" and (value := value.lower()) != b"keep-alive":
            dropped |= {it.strip() for it in value.split(b",")} - {b"host", b"content-length"}
    return [header for header in headers if header[0] not in dropped]


def for_upstream(scope: Scope, visit: Visit) -> list[tuple[str, str]]:
    # aiohttp writes headers as UTF-8, and has no way to send other bytes.
    headers = [(name.decode(), value.decode(errors="replace")) for name, value in scope["headers"]]
    if visit.id and visit.reference:
        headers += [("Waitroom-Visit", visit.id), ("Waitroom-Reference", visit.reference)]
    return headers


def for_client(response: ClientResponse, scope: Scope) -> list[Header]:
    """The upstream's headers as the client gets them. A `Waitroom-Action` is carried out and removed."""
    headers, bodiless = [], response.status in (204, 304)
    for header in end_to_end([(name.lower(), value) for name, value in response.raw_headers]):
        name = header[0]
        if name == b"waitroom-action" and SCOPE_KEY not in scope:
            _warn_of_an_unguarded_path()
        elif name == b"waitroom-action":
            _act(header[1].decode("latin-1"), get_visit(scope))
        # uvicorn writes a Date of its own, and would expect a body after any Content-Length.
        elif name != b"date" and not (bodiless and name == b"content-length"):
            headers.append(header)
    return headers


@functools.cache  # so that it is logged once
def _warn_of_an_unguarded_path() -> None:
    logger.warning("Ignored a Waitroom-Action from a path that no room guards: add it to the room's paths")


def _act(value: str, visit: Visit) -> None:
    for action in map(str.strip, value.lower().split(",")):  # a server may join repeated headers
        if completes := _COMPLETE.fullmatch(action):
            visit.complete(int(completes["units"] or 1))
        elif (holds := _HOLD.fullmatch(action)) and float(holds["seconds"]):
            visit.hold(float(holds["seconds"]))
        else:
            fix = "use 'complete', 'complete; units=N' or 'hold=SECONDS'"
            logger.warning("Ignored Waitroom-Action %.80r: %s", action, fix)
