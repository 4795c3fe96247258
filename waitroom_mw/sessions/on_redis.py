"""Sessions on Redis. They share one hash tag, so that a change and its entry in the log are atomic."""

import json
from collections.abc import Sequence
from typing import Any

from waitroom_mw.runtime.backend import Backend
from waitroom_mw.runtime.breaker import Breaker, Script
from waitroom_mw.runtime.signing import digest
from waitroom_mw.sessions.protocol import LOG_LENGTH, NEWS, Load, Operation, Reply, Result, UserData

_SCRIPT = Script("waitroom_mw.sessions", "sessions.lua")


class RedisSessions:
    def __init__(self, backend: Backend, breaker: Breaker) -> None:
        self._backend = backend
        self._breaker = breaker
        self._prefix = backend.key("_sessions", "")  # no room can have this name

    async def run(self, operations: Sequence[Operation], cursor: str) -> Reply:
        keys = [self._prefix + "log"]
        request = json.dumps([self._encode(operation, keys) for operation in operations])
        arguments = (request, cursor, self._backend.script_time(), LOG_LENGTH, NEWS)
        results, cursor, news = json.loads(await self._breaker.run(_SCRIPT, keys, *arguments))
        return Reply(
            [Result(version, idle, age, fields or {}) for version, idle, age, fields in results],
            cursor,
            None if news is None else [(id, int(version)) for id, version in news],
        )

    def _encode(self, operation: Operation, keys: list[str]) -> dict[str, Any]:
        def declare(name: str) -> int:
            keys.append(self._prefix + name)
            return len(keys)

        if isinstance(operation, Load):
            return {"kind": "Load", "key": declare(f"session:{operation.id}"), "lifetime": operation.lifetime}
        encoded = {"kind": type(operation).__name__, **operation._asdict()}
        user = encoded.pop("user", None)
        if isinstance(operation, UserData):
            return encoded | {"key": declare(f"user:{digest(user)}")}
        if user is not None:
            encoded["index"] = declare(f"user:{digest(user)}:sessions")
        if id := encoded.get("id"):
            encoded["key"] = declare(f"session:{id}")
        if previous := encoded.get("previous"):
            encoded["previous_key"] = declare(f"session:{previous}")
        if encoded.get("remember_for"):
            encoded["marker"] = declare(f"imported:{id}")
        return encoded
