"""The feature's options, and its ways into the room."""

import contextlib
import logging
import os
import ssl
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from waitroom_mw.display.languages import Languages
from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.feature import Answer, Arrival, Endpoint, Feature, Host, Notice, Panel, Proceed, Ticket
from waitroom_mw.mail import addresses
from waitroom_mw.mail.letters import Letters
from waitroom_mw.mail.links import Links
from waitroom_mw.mail.migration import Migration
from waitroom_mw.mail.outbox import Outbox
from waitroom_mw.mail.pages import Pages
from waitroom_mw.mail.registry import Registration, Registry
from waitroom_mw.mail.signup import LEAST_RETENTION, is_offered
from waitroom_mw.mail.smtp import Smtp
from waitroom_mw.mail.watcher import Absent, TurnWatcher
from waitroom_mw.room import Line
from waitroom_mw.room.keyed.directory import MOST_LINES
from waitroom_mw.runtime import options
from waitroom_mw.runtime.lru import Recent
from waitroom_mw.runtime.tasks import Job

logger = logging.getLogger("waitroom_mw")


class Mail(Feature):
    """Offers a reminder on a long wait, and keeps the place meanwhile. docs/mail.md has the options."""

    needs_visits = True

    restricts_entry = False

    def __init__(
        self,
        *,
        smtp: str,
        sender: str,
        base_url: str,
        messages: Mapping[str, Mapping[str, str]] | None = None,
        templates: str | os.PathLike[str] | None = None,
        tls: ssl.SSLContext | None = None,
        rooms: Sequence[str] | None = None,
    ) -> None:
        super().__init__(rooms=rooms)
        self._base_url = options.base_url("base_url", base_url)
        self._smtp = Smtp(smtp, tls, urlsplit(self._base_url).hostname or "")
        self._sender = addresses.sender(sender)
        self._languages = Languages("waitroom_mw.mail", messages)
        self._templates = templates

    def install(self, host: Host) -> None:
        super().install(host)
        host.backend.require_chosen("Mail", "drop the reminders that visitors asked for")
        for room in self.rooms:
            if room.settings.retention < LEAST_RETENTION:
                logger.warning("%r offers no mail while its retention is under %d s", room, LEAST_RETENTION)
        links = Links(self._base_url, host)
        letters = Letters(self._sender, links, self._languages, self._templates)
        self._registries = {room.name: Registry(room) for room in self.rooms}
        self._pages = Pages(host, self._registries, links, self._languages)
        self._absent: Recent[str, Absent] = Recent(MOST_LINES)
        self._jobs: list[Job] = []
        for registry in self._registries.values():
            watcher = TurnWatcher(registry, self._absent)
            self._jobs += [
                Migration(registry).run,
                watcher.forget_the_ended,
                watcher.watch,
                Outbox(registry, watcher, letters, self._smtp).deliver,
            ]

    def jobs(self) -> Sequence[Job]:
        return self._jobs

    def endpoints(self) -> Mapping[str, Endpoint]:
        return self._pages.endpoints()

    async def join(self, arrival: Arrival, proceed: Proceed) -> Answer:
        """A reminder follows its place to a new ticket, as on a second device or with an invitation."""
        line = arrival.visitor.line
        registry = self._registries[line.id.room]
        # Read first: once the old ticket has ended, any worker may delete its registration.
        earlier = await _registration_of(registry, arrival.replaces, arrival.ends)
        answer = await proceed()
        if earlier and (ticket := answer.ticket):
            with contextlib.suppress(StoreUnavailableError):
                if answer.status != "pass" and (arrival.ends or ticket.order == earlier.order):
                    await registry.move(earlier, ticket.id, ticket.order, self.host.rank_of(line, ticket))
                else:
                    await registry.forget(earlier.key, earlier.visit_id)
        return answer

    def wait_fields(self, line: Line, eta: int | None) -> Mapping[str, Any]:
        return {"notify": True} if is_offered(line, eta) else {}

    def page_html(self, answer: Mapping[str, Any], language: str, base_url: str) -> str:
        if "preview" in answer:
            return self._pages.sample_offer(language) if "notify" in answer else ""
        return self._pages.fragment("notify" in answer, language, base_url)

    def sample_notices(self, language: str) -> Mapping[str, Notice]:
        return self._pages.sample_notices(language)

    def expected_back(self, line: Line, position: int) -> int:
        absent = self._absent.get(line.name)
        return absent.before_position(position) if absent else 0

    async def keeps_place(self, line: Line, ticket: Ticket) -> bool:
        registry = self._registries[line.id.room]
        registration = await registry.get(ticket.id)
        return bool(registration and registration.keeps_place(registry.now(), line.settings.retention))

    async def panel(self, line: Line) -> Panel:
        registry = self._registries[line.id.room]
        sent, failed, trouble = [await registry.counts.get(name) for name in ("sent", "failed", "trouble")]
        facts: dict[str, str | int] = {
            "Registered": await registry.entries.size(),
            "Sent": int(sent or 0),
            "Given up": int(failed or 0),
        }
        if line.settings.retention < LEAST_RETENTION:
            facts["Not offered"] = f"retention is under {LEAST_RETENTION} s"
        return Panel("Mail", facts, [trouble] if trouble else [])


async def _registration_of(registry: Registry, *tickets: Ticket | None) -> Registration | None:
    """That of the first ticket that has one. An outage must not keep anyone from joining."""
    for ticket in filter(None, tickets):
        with contextlib.suppress(StoreUnavailableError):
            if found := await registry.get(ticket.id):
                return found
    return None
