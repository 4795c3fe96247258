"""Sessions in this process. The twin of lua/sessions.lua."""

import itertools
import threading
from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from waitroom_mw.runtime.clock import Clock
from waitroom_mw.runtime.lru import Recent
from waitroom_mw.sessions.fields import Fields
from waitroom_mw.sessions.protocol import (
    NEWS,
    NOTHING,
    Delete,
    Lifetime,
    Load,
    Operation,
    Renew,
    Reply,
    Result,
    Save,
    Take,
    UserData,
    UserSessions,
)

SWEEP = 500
IMPORTED = 1_000_000  # old sessions that are remembered as moved in


@dataclass(slots=True)
class _Record:
    lifetime: Lifetime
    used: int
    written: int
    version: int = 0
    user: str | None = None
    fields: Fields = field(default_factory=dict)


class EmbeddedSessions:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._records: OrderedDict[str, _Record] = OrderedDict()  # the longest unused first
        self._imported: Recent[str, bool] = Recent(IMPORTED)
        self._ids_of: dict[str, set[str]] = {}
        self._user_data: dict[str, Fields] = {}
        self._log: deque[tuple[str, int]] = deque(maxlen=NEWS - 1)
        self._logged = 0

    async def run(self, operations: Sequence[Operation], cursor: str) -> Reply:
        with self._lock:
            self._now = round(self._clock.time() * 1000)
            for id in list(itertools.islice(self._records, SWEEP)):
                if self._live(id):
                    break
            results = [self._apply(operation) for operation in operations]
            unheard = self._logged - int(cursor or -NEWS)
            news = list(itertools.islice(reversed(self._log), unheard))[::-1]
            return Reply(results, str(self._logged), news if len(news) == unheard else None)

    def _apply(self, operation: Operation) -> Result:
        match operation:
            case Load(id) | Renew(id):
                if not (record := self._live(id)):
                    return NOTHING
                if self._now - record.used >= record.lifetime.renew_after:
                    self._use(id, record)
                return self._result(record, dict(record.fields) if isinstance(operation, Load) else {})
            case Save():
                return self._save(operation)
            case Delete(id):
                self._remove(id)
                return NOTHING
            case Take(id, prefix):
                if not (record := self._live(id)):
                    return NOTHING
                taken = {
                    name: record.fields.pop(name) for name in list(record.fields) if name.startswith(prefix)
                }
                if taken:
                    self._changed(id, record)
                return self._result(record, taken)
            case UserSessions(user):
                return NOTHING._replace(fields=dict.fromkeys(self._ids_of.get(user, ()), ""))
            case UserData(user, changed, removed):
                data = _updated(self._user_data.pop(user, {}), changed, removed)
                if data:
                    self._user_data[user] = data
                return NOTHING._replace(fields=dict(data))

    def _save(self, save: Save) -> Result:
        record = self._live(save.previous or save.id)
        if save.remember_for:
            if save.id in self._imported:
                return NOTHING
            self._imported.put(save.id, True)
        if record is None and not save.create:
            return NOTHING
        if save.previous:
            self._remove(save.previous)
        record = self._records[save.id] = record or _Record(save.lifetime, self._now, self._now)
        record.fields = _updated(record.fields, save.changed, save.removed)
        record.written, record.user = self._now, save.user
        if save.user is not None:
            self._ids_of.setdefault(save.user, set()).add(save.id)
        self._use(save.id, record)
        self._changed(save.id, record)
        return self._result(record, {})

    def _live(self, id: str) -> _Record | None:
        record = self._records.get(id)
        if record and min(self._result(record, {})[1:3]) <= 0:
            self._remove(id)
            return None
        return record

    def _use(self, id: str, record: _Record) -> None:
        record.used = self._now
        self._records.move_to_end(id)

    def _remove(self, id: str) -> None:
        if record := self._records.pop(id, None):
            self._announce(id, 0)
            if record.user is not None:
                self._ids_of[record.user].discard(id)
                if not self._ids_of[record.user]:
                    del self._ids_of[record.user]

    def _changed(self, id: str, record: _Record) -> None:
        record.version += 1
        self._announce(id, record.version)

    def _announce(self, id: str, version: int) -> None:
        self._log.append((id, version))
        self._logged += 1

    def _result(self, record: _Record, fields: Fields) -> Result:
        idle, max_age, _ = record.lifetime
        return Result(
            record.version, record.used + idle - self._now, record.written + max_age - self._now, fields
        )


def _updated(fields: Fields, changed: Fields, removed: Sequence[str]) -> Fields:
    gone = set(removed)
    return {name: text for name, text in fields.items() if name not in gone} | changed
