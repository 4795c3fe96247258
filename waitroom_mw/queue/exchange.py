"""One round trip with the store, and the agreement on settings that has to come before it."""

import logging
import random
from collections.abc import Callable, Sequence
from typing import TypeAlias

from waitroom_mw.errors import ConfigError, StoreUnavailableError
from waitroom_mw.queue import pacing
from waitroom_mw.queue.protocol import Answer, Call, Configure, Limits, Operation, Reply
from waitroom_mw.queue.settings import Document, Settings
from waitroom_mw.queue.stores import Store
from waitroom_mw.queue.view import View
from waitroom_mw.runtime.clock import Clock

logger = logging.getLogger("waitroom_mw")

Edit: TypeAlias = Callable[[Document], Document]
Listener: TypeAlias = Callable[[Call, Reply, float], None]

ATTEMPTS = 8
STALLED_AFTER = 1000
_random = random.SystemRandom()


class Exchange:
    """Each call names the revision of the settings that it applies, and the store refuses any other.

    So no worker ever admits by stale settings, and an edit cannot overwrite another.
    """

    def __init__(self, store: Store, code: Settings, view: View, clock: Clock, heard: Listener) -> None:
        self.document = Document(code)
        self.failing = False
        self._revision = -1
        self._store = store
        self._view = view
        self._clock = clock
        self._heard = heard

    def limits(self, settings: Settings) -> Limits:
        return pacing.limits(settings, self._view.snapshot.waiting, self._view.outlook.outflow)

    async def run(
        self,
        operations: Sequence[Operation],
        *,
        engaged: Sequence[str] = (),
        edit: Edit | None = None,
        reset: bool = False,
    ) -> list[Answer]:
        epoch, revision, agreed, unsaved = self._view.snapshot.epoch, self._revision, self.document, False
        for _ in range(ATTEMPTS):
            document = edit(agreed) if edit else agreed
            saving: list[Operation] = []
            if unsaved or edit or reset:
                saving = [Configure(document.dump(), max(revision + 1, self._view.snapshot.stamp), reset)]
            reply = await self._call(document.settings, revision, engaged, [*saving, *operations])
            if reply.answers is not None:
                if reply.snapshot.revision != self._revision:
                    self.document, self._revision = document, reply.snapshot.revision
                return reply.answers[len(saving) :]
            if reply.snapshot.revision != revision:
                revision = reply.snapshot.revision
                stored = Document.load(reply.document) if reply.document else None
                agreed = self._reconcile(stored, revision, lost=epoch != reply.snapshot.epoch)
                unsaved = agreed != stored
        raise StoreUnavailableError("the store kept refusing this worker's calls as stale")

    async def _call(
        self, settings: Settings, revision: int, engaged: Sequence[str], operations: Sequence[Operation]
    ) -> Reply:
        timed = self._view.snapshot.epoch and not self._clock.manual
        call = Call(
            self.limits(settings),
            self._view.memory(revision),
            spare_epoch=_random.getrandbits(48) + 1,
            failed=self.failing,
            deadline=self._view.time() + STALLED_AFTER if timed else 0,
            engaged=engaged,
            operations=operations,
        )
        sent_at = self._clock.monotonic()
        try:
            reply = await self._store.run(call)
        except StoreUnavailableError:
            self.failing = True
            raise
        self.failing = False
        if not self._view.is_stale(reply):
            self._heard(call, reply, sent_at)
            self._view.update(reply, settings)
        return reply

    def _reconcile(self, stored: Document | None, revision: int, lost: bool) -> Document:
        """The settings to go on with, given that the store has others than this worker thought."""
        mine, starting = self.document, self._revision < 0
        if stored is None or (lost and revision < self._revision):
            return mine
        try:
            if starting:
                return Document(mine.code, stored.overrides)
            if lost:  # a worker that started on the emptied store knew nothing of the overrides
                return Document(stored.code, {**mine.overrides, **stored.overrides})
        except ConfigError as error:
            logger.error("The code's settings conflict with an override, so the stored ones stay: %s", error)
        return stored
