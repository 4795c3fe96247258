"""Sessions on Redis. They share one hash tag, so that a change and its entry in the log are atomic."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

from waitroom_mw.runtime.backend import Backend
from waitroom_mw.runtime.breaker import Breaker, Script
from waitroom_mw.runtime.signing import digest
from waitroom_mw.sessions.fields import OWN, USER, Fields
from waitroom_mw.sessions.protocol import (
    CHANGES_A_REPLY,
    FIELD_BYTES,
    LISTED,
    LOG_LENGTH,
    TRACE_LASTS,
    WORK,
    Delete,
    Group,
    Load,
    Operation,
    Reply,
    Result,
    Save,
    UserData,
)

_SCRIPT = Script("waitroom_mw.sessions", "sessions.lua", frees_memory=True)


class RedisSessions:
    def __init__(self, backend: Backend, breaker: Breaker) -> None:
        self._backend = backend
        self._breaker = breaker
        self._prefix = backend.key("_sessions", "")  # no room can have this name

    async def run(self, groups: Sequence[Group], cursor: str) -> Reply:
        reply = await self._run(groups, cursor, {})
        for group, results in zip(groups, reply.results, strict=False):
            load, result = group[-1:], results[-1:]
            if load and isinstance(load[0], Load) and USER in result[0].fields and not result[0].owners:
                # It is stored without its user's digest, which Lua cannot compute.
                owner = {"owner": digest(json.loads(result[0].fields[USER]))}
                results[-1] = (await self._run([load], cursor, owner)).results[0][0]
        return reply

    async def _run(self, groups: Sequence[Group], cursor: str, extra: dict[str, str]) -> Reply:
        keys = [self._prefix + "log", self._prefix + "endings", self._prefix + "imported"]
        request = json.dumps([[self._encode(each, keys) | extra for each in group] for group in groups])
        arguments = (
            request,
            cursor,
            self._backend.clock.script_time(),
            LOG_LENGTH,
            CHANGES_A_REPLY,
            WORK,
            FIELD_BYTES,
            TRACE_LASTS,
            LISTED,
        )
        results, cursor, changes = json.loads(await self._breaker.run(_SCRIPT, keys, *arguments))
        return Reply(
            [[_result(*result) for result in group] for group in results],
            cursor,
            None if changes is None else [(id, int(version)) for id, version in changes],
        )

    def _encode(self, operation: Operation, keys: list[str]) -> dict[str, Any]:
        def declare(name: str) -> int:
            keys.append(self._prefix + name)
            return len(keys)

        if isinstance(operation, Load):
            id, lifetime, _ = operation
            key, trace = declare(f"session:{id}"), declare(f"trace:{id}")
            return {"kind": "Load", "id": id, "key": key, "trace": trace, "lifetime": lifetime}
        encoded = {"kind": type(operation).__name__, **operation._asdict()}
        user = encoded.pop("user", None)
        if isinstance(operation, Save | UserData):
            encoded["changed"] = _flat(operation.changed)
        if isinstance(operation, Save):
            encoded["suspects"] = " ".join(map(digest, operation.suspects))
            encoded["entry"] = operation.entry or False
            fold = operation.fold
            encoded["fold"] = fold._asdict() | {"changed": _flat(fold.changed)} if fold else False
        if isinstance(operation, UserData):
            return encoded | {"key": declare(f"user:{digest(user)}")}
        if user is not None:
            encoded["owner"] = digest(user)
            encoded["index"] = declare(f"user:{digest(user)}:sessions")
        if id := encoded.get("id", ""):
            encoded["key"] = declare(f"session:{id}")
        if previous := encoded.get("previous"):
            encoded["previous_key"] = declare(f"session:{previous}")
        if isinstance(operation, Save | Delete):
            encoded["trace"] = declare(f"trace:{previous or id}")
        if isinstance(operation, Save) and operation.remember_for:
            # A move or an ending may also be stored under a key of its own. These are only read.
            encoded["marker"] = declare(f"imported:{id}")
            if user is not None:
                encoded["barred"] = declare(f"user:{digest(user)}:ended")
        return encoded


def _flat(fields: Fields) -> list[str]:
    """Return the fields as HSET takes them."""
    return list(itertools.chain.from_iterable(fields.items()))


def _result(version: int, idle_left: int, age_left: int, flat: list[str], *why: str) -> Result:
    texts = iter(flat)
    fields = dict(zip(texts, texts, strict=True))
    for name in OWN:
        fields.pop(name, None)
    return Result(version, idle_left, age_left, fields, *why)
