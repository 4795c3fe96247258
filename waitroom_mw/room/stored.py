"""Rooms as an operator's tool finds them in Redis, without the app's code."""

import re

from waitroom_mw.errors import ConfigError
from waitroom_mw.queue.document import Document
from waitroom_mw.queue.ids import LineId
from waitroom_mw.queue.stores import redis_key
from waitroom_mw.room.room import Room
from waitroom_mw.runtime.backend import Backend
from waitroom_mw.runtime.breaker import Breaker


async def room_names(backend: Backend) -> list[str]:
    assert backend.redis
    pattern = redis_key(backend, LineId("*"), "meta")

    await Breaker(backend.redis, "this command").call(lambda client: client.ping())
    async with backend.redis.factory() as client:  # with no deadline: a large Redis takes a while
        keys = [key async for key in client.scan_iter(pattern, count=5000)]
    return sorted({found[1] for key in keys if (found := re.search(r"\{(.+)\}:meta$", _text(key)))})


async def stored_room(backend: Backend, name: str) -> Room:
    """The room, or with `{room}.{key}` the line, under the settings that its workers stored."""
    assert backend.redis
    breaker = Breaker(backend.redis, "this command")

    async def document(line: str) -> Document:
        key = redis_key(backend, LineId.parse(line), "meta")
        text = await breaker.call(lambda client: client.hget(key, "document"), key)
        if not text:
            raise ConfigError(f"no room {line!r} in namespace {backend.namespace!r}: has the app started?")
        return Document.load(_text(text))

    whole, _, key = name.partition(".")
    start = await document(whole)
    keyed = Room(whole, paths=["/{key}"], key=lambda _: None, capacity=start.code.capacity)
    room = keyed.attach(backend, start=start)
    room.line.exchange.is_worker = False
    if not key and not await room.table("lines").size():
        room.lines = None
    elif key:
        await document(name)
        return room[key]
    return room


def _text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else value
