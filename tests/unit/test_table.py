"""The embedded table and its Lua twin give the same results."""

import asyncio
import random
import uuid

import pytest

from waitroom_mw.runtime.backend import Backend
from waitroom_mw.runtime.breaker import Breaker
from waitroom_mw.runtime.table import Row, Table


@pytest.mark.anyio
async def test_both_tables_agree(redis_server, clock):
    backend, chance = Backend.open(redis_server.url, uuid.uuid4().hex, clock), random.Random(3)
    tables = Table(backend, None, "room", "t"), Table(backend, Breaker(backend.redis, "test"), "room", "t")
    texts, seen = ["", 'é"/', "b"], set()
    for _ in range(1500):
        key, seconds, number = chance.choice("abcdef"), chance.choice([1, 2.5, 60]), chance.randrange(-3, 4)
        text, expect, high = chance.choice(texts), chance.choice([None, *texts]), chance.choice([0, 2**52])
        name, arguments, options = chance.choice([
            ("get", [key], {}),
            ("put", [key, text, seconds, number * 2**50], {"expect": expect}),
            ("add", ["sum" + key, number, seconds, 4], {}),
            ("rows", [abs(number)], {"skip": chance.randrange(3), "low": number, "high": high}),
            ("size", [], {}),
        ])  # fmt: skip
        ours, twin = await asyncio.gather(*(getattr(table, name)(*arguments, **options) for table in tables))
        assert ours == twin, (name, arguments, options)
        seen.add((name, bool(ours)))
        clock.advance(chance.choice([0, 0, 0.5]))
    assert len(seen) >= 9

    clock.advance(60)
    for table in tables:
        assert await table.put("k", "v", 1, 7, expect="")
        assert not await table.put("k", "w", 1, expect="")
        assert await table.rows(9) == [Row("k", 7, "v")]
    assert redis_server.do("HLEN", backend.key("room", "_t", "texts")) == 1
    await backend.close()
