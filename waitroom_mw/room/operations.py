"""The one API behind the dashboard, the HTTP API and the `waitroom` command."""

import asyncio
import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any

from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.queue import pacing
from waitroom_mw.queue.client import LineClient
from waitroom_mw.queue.document import Change, Document
from waitroom_mw.queue.protocol import (
    Ask,
    End,
    Gone,
    Intent,
    Location,
    Pass,
    Peek,
    Reason,
    Result,
    Wait,
    Where,
)
from waitroom_mw.queue.settings import NAMES
from waitroom_mw.room.status import Status, VisitStatus
from waitroom_mw.runtime import options

LONGEST_MESSAGE = 500


class Operations:
    """A change holds on every worker within a second.

    A bad value raises ConfigError, and an outage StoreUnavailableError. Nothing has changed then.
    """

    name: str

    @property
    def line(self) -> LineClient:
        raise NotImplementedError

    async def status(self) -> Status:
        await self.line.sync()
        self._require_store()
        return Status.of(self.name, self.line)

    async def set(self, /, **settings: Any) -> None:
        """Override settings of the code, until `revert`."""
        await self._edit(lambda document: {"overrides": {**document.overrides, **settings}})

    async def revert(self, *names: str) -> None:
        """Go back to the code's values: of these settings, or of all."""
        options.only(names, NAMES, "setting")
        kept = {*NAMES} - {*(names or NAMES)}
        await self._edit(
            lambda it: {"overrides": {name: it.overrides[name] for name in kept & {*it.overrides}}}
        )

    async def pause(self) -> None:
        """Admit nobody new. Visitors still join the line, and those inside finish."""
        await self._edit(lambda _: {"mode": "paused", "closed_message": None})

    async def resume(self) -> None:
        """Undo `pause`, `close` or `admit_everyone`."""
        await self._edit(lambda _: {"mode": "open", "closed_message": None})

    async def close(self, message: str | None = None) -> None:
        """Turn everyone away but those inside. Who keeps the page open keeps their place."""
        await self._edit(lambda _: {"mode": "closed", "closed_message": _checked(message)})

    async def admit_everyone(self) -> None:
        """Ignore `capacity` and `admit_per_minute`. Visits are still counted."""
        await self._edit(lambda _: {"mode": "everyone", "closed_message": None})

    async def announce(self, message: str | None) -> None:
        """Show plain text to those who wait. None takes it down."""
        await self._edit(lambda _: {"message": _checked(message)})

    async def reset(self) -> None:
        """End every place and every pass. Old tickets gain nothing."""
        await self.line.flush()
        seen = self.line.view.snapshot
        change = Change(seen.time / 1000, "reset", seen.active + seen.waiting + seen.away, 0)
        await self.line.configure(lambda document: document.logged(change), reset=True)

    async def lookup(self, visit_id: str) -> VisitStatus:
        if not is_id(visit_id):
            return VisitStatus(id=visit_id, state="unknown")
        found = await asyncio.gather(
            self.line.send(Peek(visit_id)), self.line.send(Ask(visit_id, Intent.LOOK))
        )
        self._require_store()
        match found:
            case Location(Where.PRESENT, ahead), _:
                return VisitStatus(id=visit_id, state="present", position=ahead + 1)
            case Location(Where.AWAY | Where.LAPSED as where), _:
                return VisitStatus(id=visit_id, state="away" if where == Where.AWAY else "lapsed")
            case _, Pass() as held:
                left = pacing.expires_in(self.line.settings, held)
                return VisitStatus(id=visit_id, state="inside", expires_in=left)
        return _ended(visit_id, found[1])

    async def release(self, visit_id: str | None) -> None:
        """Complete a visit from outside its own requests, such as a payment's webhook.

        A waiter loses their place. An id that is unknown, ended or None changes nothing. This one
        operation does not raise in an outage: the store is told afterwards.
        """
        if visit_id and is_id(visit_id):
            answer = await self.line.send(End(visit_id, Reason.COMPLETED))
            if isinstance(answer, Wait) and not self.line.offline:
                await self.line.send(End(visit_id, Reason.LEFT))

    async def end_visit(self, visit_id: str) -> VisitStatus:
        """`release` for an operator: it says what became of the visit, and raises in an outage."""
        answer = await self.line.require(End(visit_id, Reason.COMPLETED)) if is_id(visit_id) else None
        if isinstance(answer, Wait):
            answer = await self.line.require(End(visit_id, Reason.LEFT))
        return _ended(visit_id, answer)

    async def adjust(self, **settings: Any) -> None:
        """For features: set values that an operator's overrides still win over. It is not logged."""
        await self.line.configure(lambda it: dataclasses.replace(it, automatic={**it.automatic, **settings}))

    async def _edit(self, parts: Callable[[Document], Mapping[str, Any]]) -> None:
        line = self.line
        await line.flush()  # a value is checked against the settings in force
        self._require_store()
        await line.configure(lambda document: document.edited(line.view.seconds(), **parts(document)))

    def _require_store(self) -> None:
        if self.line.offline:
            raise StoreUnavailableError(f"Redis is unavailable to room {self.name!r}")


def _ended(visit_id: str, answer: Result | None) -> VisitStatus:
    if isinstance(answer, Gone) and answer.reason in (Reason.COMPLETED, Reason.LEFT):
        return VisitStatus(id=visit_id, state="left" if answer.reason == Reason.LEFT else "completed")
    return VisitStatus(id=visit_id, state="unknown")


def is_id(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(r"[0-9a-f]{22}", text) is not None


def _checked(message: object) -> str | None:
    if message is None:
        return None
    if (
        not isinstance(message, str)
        or len(message) > LONGEST_MESSAGE
        or re.search("[\ud800-\udfff]", message)
    ):
        raise options.bad("message", str(message)[:40], f"use text of up to {LONGEST_MESSAGE} characters")
    return message.strip() or None
