"""The table of Django's `db` engine, from which sessions move in."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from django.apps import apps
from django.db import DatabaseError, connections, router, transaction
from django.db.models import QuerySet
from django.utils import timezone

from waitroom_mw.django.waiting import query
from waitroom_mw.runtime.lru import Recent

T = TypeVar("T")

LONGEST_KEY = 40  # of the column


class Row(NamedTuple):
    values: dict[str, Any]
    seconds_left: float


class OldTable:
    """`django_session`. A row stays until its session ends, for the workers that still run the old engine."""

    def __init__(self) -> None:
        self.absent = not apps.is_installed("django.contrib.sessions")
        self.asked: Recent[str, bool] = Recent(10_000)
        """Ids that the table has no more to say on."""

    async def read(self, key: str) -> Row | None:
        def live_row(rows: QuerySet[Any]) -> Row | None:
            now = timezone.now()
            row = rows.filter(session_key=key, expire_date__gt=now).first()
            return Row(row.get_decoded(), (row.expire_date - now).total_seconds()) if row else None

        return await self._ask(live_row) if _fits(key) else None

    async def delete(self, key: str) -> None:
        if _fits(key):
            await self._ask(lambda rows: rows.filter(session_key=key).delete())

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


def _fits(key: str) -> bool:
    """Whether a row could have this key. A cookie can hold a NUL, which PostgreSQL refuses."""
    return len(key) <= LONGEST_KEY and key.isprintable()
