"""A call that outlasted the closing of the store would open a connection that nothing closes."""

import asyncio

import pytest

from waitroom_mw.queue.protocol import Ask, Intent
from waitroom_mw.runtime.backend import Backend
from waitroom_mw.runtime.batching import GroupCommit
from waitroom_mw.sessions import SessionStore


@pytest.mark.parametrize("caller", ["line", "table", "sessions"])
def test_a_stopping_worker_leaves_no_call_under_way(open_shop, where, caller):
    shop = open_shop()
    shop.run(shop.middleware._background.stop)
    sessions = SessionStore(where["store"], store_timeout=20, namespace=where["namespace"])
    start_call = {
        "line": lambda: shop.room.line.client.send(Ask("1", Intent.JOIN)),
        "table": lambda: shop.room.lines.storage.table("any").put("key", "text", 5),
        "sessions": sessions.client.send,
    }[caller]

    async def make_call():
        await start_call()

    async def stop_during_a_call():
        call = asyncio.create_task(make_call())
        await asyncio.sleep(0)  # it is now in a batch that has not been sent
        await shop.middleware.backend.close()
        return call.done()

    assert shop.run(stop_during_a_call)
    assert not where["store"] or not shop.middleware.backend.redis.pools


@pytest.mark.anyio
async def test_a_batch_that_hangs_does_not_keep_a_worker_from_stopping(monkeypatch):
    monkeypatch.setattr("waitroom_mw.runtime.backend.FINISH_WITHIN", 0)
    answer = asyncio.get_running_loop().create_future()
    call = GroupCommit(lambda _: answer, 1).submit("item")
    await Backend.open(None, "shop", None).close()
    assert not call.done()
    answer.set_result(["late"])
    assert await call == "late"
