"""The table of Django's `db` engine, from which sessions move in."""

import functools
import logging
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

from django.apps import apps
from django.conf import settings
from django.contrib.sessions.backends.cached_db import KEY_PREFIX
from django.core.cache import caches
from django.db import DatabaseError, connections, router, transaction
from django.db.models import QuerySet
from django.utils import timezone

from waitroom_mw.django.serializing import user_of
from waitroom_mw.django.waiting import query
from waitroom_mw.runtime.lru import Recent

logger = logging.getLogger("waitroom_mw")
T = TypeVar("T")

LONGEST_KEY = 40  # of the column


class Row(NamedTuple):
    values: dict[str, Any]
    seconds_left: float


class OldTable:
    """`django_session`. A row stays until its session ends, for the workers that still run the old engine.

    If the table does not exist, this process stops looking for it until it restarts.
    """

    def __init__(self) -> None:
        self.absent = not apps.is_installed("django.contrib.sessions")
        self.asked: Recent[str, bool] = Recent(10_000)
        """Ids that the table has no more to say on, so that an unknown key costs only one query."""

    async def read(self, key: str) -> Row | None:
        def live_row(rows: QuerySet[Any]) -> Row | None:
            now = timezone.now()
            row = rows.filter(session_key=key, expire_date__gt=now).first()
            return Row(row.get_decoded(), (row.expire_date - now).total_seconds()) if row else None

        return await self._ask(live_row) if _fits(key) else None

    async def keys_of(self, user: str) -> list[str]:
        """Return the keys of a user's rows. Only its data says whose a row is, so this reads them all."""

        def find(rows: QuerySet[Any]) -> list[str]:
            live = rows.filter(expire_date__gt=timezone.now()).iterator()
            return [row.session_key for row in live if user_of(row.get_decoded()) == user]

        return await self._ask(find) or []

    async def end_within(self, key: str, seconds: float) -> None:
        end = timezone.now() + timedelta(seconds=seconds)
        await self._ask(lambda rows: rows.filter(session_key=key).update(expire_date=end))

    async def delete(self, *keys: str) -> None:
        for key in filter(_fits, keys):
            await self._ask(functools.partial(_delete, key))

    async def delete_expired(self) -> None:
        await self._ask(lambda rows: rows.filter(expire_date__lt=timezone.now()).delete())

    async def _ask(self, question: Callable[[QuerySet[Any]], T]) -> T | None:
        return None if self.absent else await query(self._ask_if_there, question)

    def _ask_if_there(self, question: Callable[[QuerySet[Any]], T]) -> T | None:
        model = apps.get_model("sessions", "Session")
        alias = router.db_for_write(model)  # a replica may still have a row that a logout has deleted
        if connections[alias].settings_dict["ENGINE"] != "django.db.backends.dummy":
            try:
                with transaction.atomic(alias):  # so that a failure spares the request's own transaction
                    return question(model.objects.using(alias))
            except DatabaseError:
                if model._meta.db_table in connections[alias].introspection.table_names(include_views=True):
                    raise
        self.absent = True
        return None


def _delete(key: str, rows: QuerySet[Any]) -> None:
    """Delete a row, and the copy that the `cached_db` engine would read in its place."""
    if rows.filter(session_key=key).delete()[0]:
        try:
            caches[settings.SESSION_CACHE_ALIAS].delete(KEY_PREFIX + key)
        except Exception as error:  # each kind of cache has errors of its own, and none may stop a logout
            logger.warning("An ended session could not be deleted from the cache: %s", type(error).__name__)


def _fits(key: str) -> bool:
    """Whether a row could have this key. A cookie can hold a NUL, which PostgreSQL refuses."""
    return len(key) <= LONGEST_KEY and key.isprintable()
