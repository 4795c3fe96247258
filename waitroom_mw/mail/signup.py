"""The rules for taking a visitor's address."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from waitroom_mw.mail import addresses
from waitroom_mw.mail.links import Links
from waitroom_mw.mail.registry import Registration, Registry, key_of
from waitroom_mw.queue.protocol import Wait
from waitroom_mw.web.gate import POLL, Gate
from waitroom_mw.web.request import Request, local_url
from waitroom_mw.web.telling import estimate

LEAST_RETENTION = 400
LEAST_WAIT = 600
A_DAY = 3  # registrations, for one ticket and for one address
LONGEST_NEXT = 500
_YES = ("true", "on", "yes", "1")
_STATUS = {
    "registered": 200,
    "already_registered": 200,
    "not_waiting": 403,
    "not_offered": 403,
    "confirm_replacement": 409,
    "bad_email": 422,
    "no_consent": 422,
    "too_many": 429,
    "unavailable": 503,
}


class Outcome(NamedTuple):
    result: str
    cause: str = ""
    """In English, where the visitor's text does not give it."""

    @property
    def status(self) -> int:
        return _STATUS[self.result]


def is_offered(gate: Gate, eta: int | None) -> bool:
    return eta is not None and eta >= LEAST_WAIT and gate.line.settings.retention >= LEAST_RETENTION


def way_back(gate: Gate, request: Request, given: object) -> str:
    """What the visitor asked for, else the page that they are on, else the room's own address."""
    url = local_url(given) if given and isinstance(given, str) else request.page_named_by(b"referer")
    return url if url and url != "/" and len(url) <= LONGEST_NEXT else gate.entrance(request)


async def sign_up(
    registry: Registry, links: Links, gate: Gate, request: Request, fields: Mapping[str, Any], language: str
) -> Outcome:
    try:
        address = addresses.recipient(fields.get("email"))
    except ValueError as error:
        return Outcome("bad_email", str(error))
    if not _is_yes(fields.get("consent")):
        return Outcome("no_consent")
    standing = await gate.check(request, POLL)
    ticket, answer = standing.ticket, standing.answer
    if ticket is None or not isinstance(answer, Wait):
        return Outcome("not_waiting")

    earlier = await registry.get(ticket.id)
    if earlier and earlier.address == address:
        if not earlier.called:
            await registry.enlist(earlier)  # the worker that took it may have died before it did
        return Outcome("already_registered")
    if gate.line.phase != "open" or not is_offered(gate, estimate(gate, answer.position)):
        return Outcome("not_offered")
    if earlier and not _is_yes(fields.get("replace")):
        return Outcome("confirm_replacement")
    if await registry.entries.size() >= gate.line.settings.max_waiting and not earlier:
        return Outcome("unavailable", "max_waiting visitors have registered.")
    for counted in (ticket.id, links.disguise(addresses.mailbox(address))):
        if await registry.counts.add(counted, 1, 86_400, A_DAY) > A_DAY:
            return Outcome("too_many")

    registration = Registration(
        visit_id=ticket.id,
        key=key_of(gate.name),
        order=ticket.time,
        rank=gate.rank(ticket.rank) or ticket.time,
        address=address,
        language=language,
        next=way_back(gate, request, fields.get("next")),
        serial=links.disguise(f"{gate.name}:{ticket.time}:{address}"),
        at=registry.now(),
        due=0,
    )
    while not await registry.swap(earlier, registration):
        earlier = await registry.get(ticket.id)
        if earlier and earlier.address == address:  # a double click
            return Outcome("already_registered")
    await registry.enlist(registration)
    await registry.tally(registration.key, int(earlier is None))
    return Outcome("registered")


def _is_yes(value: object) -> bool:
    return str(value).strip().lower() in _YES
