import re

import pytest

from tests.conftest import on_redis
from tests.support.command import fails, succeeds
from tests.support.shop import TOKEN
from waitroom_mw import StoreUnavailableError
from waitroom_mw.admin import Admin
from waitroom_mw.queue.protocol import Configure
from waitroom_mw.queue.stores import RedisStore
from waitroom_mw.sale import Stock


@pytest.fixture
def open_sale(open_shop):
    return lambda: open_shop(features=[Stock(5), Admin(token=TOKEN)])


def adds(shop, units, key=None):
    return shop.admin("POST", "stock", json={"units": units}, headers={"idempotency-key": key} if key else {})


def after_first_save(monkeypatch, then):
    run = RedisStore.run

    async def running(store, call):
        reply = await run(store, call)
        if not (reply.results and any(type(it) is Configure for it in call.operations)):
            return reply
        monkeypatch.setattr(RedisStore, "run", run)
        return await then(lambda: run(store, call))

    monkeypatch.setattr(RedisStore, "run", running)


def test_a_repeated_request_adds_nothing_and_a_second_addition_counts(open_sale):
    shop = open_sale()
    answers = [adds(shop, 10, key).json() for key in ("a", "b", "a", '"b"', None, None)]
    assert [it["stock"] for it in answers] == [15, 25, 25, 25, 35, 45]
    assert [it["changed"] for it in answers] == [True, True, False, False, True, True]
    assert "already used to add 10" in adds(shop, 11, "a").json()["error"]
    assert "255 printable" in adds(shop, 1, "k" * 256).json()["error"]
    assert shop.status().left == 45


@on_redis
def test_one_key_on_several_workers_at_once_adds_once(open_sale):
    shops = [open_sale() for _ in range(3)]
    calls = [
        it.client.portal.start_task_soon(lambda it=it: it.room.add_stock(10, key="a")) for it in shops * 2
    ]
    assert sorted(call.result() for call in calls) == [False] * 5 + [True]
    assert shops[0].status().left == 15


@on_redis
def test_a_call_that_reaches_redis_twice_adds_once(open_sale, monkeypatch):
    shop = open_sale()
    shop.status()
    after_first_save(monkeypatch, lambda send_again: send_again())
    assert shop.run(shop.room.add_stock, 10)
    assert shop.status().left == 15


@on_redis
def test_the_command_says_how_to_try_again(open_sale, where, monkeypatch):
    async def lose_the_reply(send_again):
        raise StoreUnavailableError("Redis did not answer")

    shop, on_store = open_sale(), ("--store", where["store"], "--namespace", where["namespace"])
    shop.status()
    with monkeypatch.context() as patch:
        after_first_save(patch, lose_the_reply)
        key = re.search(r"--key (\w+)", fails("restock", "10", *on_store))[1]
    assert "already" in succeeds("restock", "10", "--key", key, *on_store)
    assert shop.status().left == 15
