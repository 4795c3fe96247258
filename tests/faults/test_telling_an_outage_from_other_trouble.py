"""A busy worker, a distant Redis, a dropped connection and an error of our own are no outage."""

import asyncio
import contextlib
import signal
import time

import pytest
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.testclient import TestClient

from tests.faults.deployment import Cable
from tests.support.processes import eventually
from tests.support.shop import SECRET, Shop, build_app
from waitroom_mw import ConfigError, Room, StoreUnavailableError, WaitingRoomMiddleware
from waitroom_mw.queue.protocol import Ask, Extend, Intent
from waitroom_mw.runtime import pool
from waitroom_mw.sessions import SessionMiddleware


@pytest.fixture
def store(own_redis):
    return own_redis.url


@pytest.fixture
def cable(own_redis, stack):
    return lambda **options: stack.enter_context(contextlib.closing(Cable(own_redis.port, **options)))


@pytest.fixture
def open_site(stack, store):
    """A room and sessions, in real time."""

    async def count(request):
        request.session["count"] = request.session.get("count", 0) + 1
        return JSONResponse(request.session["count"])

    def open_site(store=store, **options):
        app = SessionMiddleware(build_app(Route("/count", count)), SECRET, store=store, **options)
        room = WaitingRoomMiddleware(
            app, paths=["/checkout"], capacity=1, store=store, secret=SECRET, **options
        )
        return Shop(room, stack.enter_context(TestClient(room)))

    return open_site


def buys(shop):
    first, second = shop.joined(2)
    assert second.first["position"] == 1
    assert [first.get("/count").json() for _ in range(2)] == [1, 2]
    assert first.post("/checkout/pay").status_code == 200
    assert second.enters()


@pytest.mark.parametrize("turn", [0.05, 0.12])
def test_a_busy_worker_goes_on_selling(open_site, own_redis, stack, caplog, turn):
    shop = open_site()

    async def handlers_that_block():
        while True:
            time.sleep(turn)  # noqa: ASYNC251
            await asyncio.sleep(0)

    stack.callback(shop.client.portal.start_task_soon(handlers_that_block).cancel)
    own_redis.do("CLIENT", "KILL", "TYPE", "normal")  # so it must also connect while it is busy
    assert shop.visitor().get("/count").json() == 1
    assert [visitor.first.get("position") for visitor in shop.joined(2)] == [None, 1]
    assert "Outage" not in caplog.text


def test_a_handshake_that_is_longer_than_the_timeout_is_no_outage(open_site, cable, caplog):
    buys(open_site(cable(delay=0.1).url.replace("/0", "/1?client_name=shop&protocol=3")))
    assert "Outage" not in caplog.text


def test_the_timeout_is_an_option(open_site, own_redis, caplog):
    shop = open_site(store_timeout=5)
    own_redis.do("CLIENT", "PAUSE", 1200)
    buys(shop)
    assert "Outage" not in caplog.text
    with pytest.raises(ConfigError, match="store_timeout=0"):
        open_site(store_timeout=0)


def test_a_connection_that_was_dropped_in_silence_is_replaced(open_site, cable, caplog):
    shop = open_site((nat := cable()).url, store_timeout=1)
    visitor = shop.visitor()
    for count in (1, 2):
        nat.forget_connections()
        assert visitor.get("/count").json() == count
    buys(shop)
    assert "Outage" not in caplog.text


def test_an_idle_connection_is_kept_alive(stack, store, own_redis, monkeypatch):
    monkeypatch.setattr(pool, "KEEP_ALIVE", 0.05)
    stack.enter_context(TestClient(SessionMiddleware(build_app(), SECRET, store=store)))
    eventually(lambda: own_redis.do("INFO", "commandstats")["cmdstat_ping"]["calls"] > 5)


def test_a_frozen_redis_is_waited_for_once_and_not_for_each_room(open_shop, own_redis, monkeypatch):
    shop = open_shop(rooms=[Room(f"r{n}", paths=[f"/{n}"], capacity=1) for n in range(30)])
    own_redis.signal(signal.SIGSTOP)
    sent = []
    monkeypatch.setattr("redis.asyncio.Redis.evalsha", lambda *_: sent.append(1) or asyncio.Future())

    async def ask_every_room():
        rooms = shop.middleware.rooms.values()
        return await asyncio.gather(*(room.status() for room in rooms), return_exceptions=True)

    assert {type(outcome) for outcome in shop.run(ask_every_room)} == {StoreUnavailableError}
    assert shop.visitor().get("/29").status_code == 200
    assert len(sent) <= pool.CONNECTIONS, "the others were refused when the first timed out"


def test_idle_rooms_take_turns_to_sync(open_shop, own_redis):
    open_shop(rooms=[Room(f"r{n}", paths=[f"/{n}"], capacity=1) for n in range(100)])
    started, before = time.monotonic(), own_redis.scripts_run()
    eventually(lambda: own_redis.scripts_run() >= before + 10)
    assert own_redis.scripts_run() - before <= 5 * ((time.monotonic() - started) / 0.4 + 2)


def test_an_operation_that_fails_in_our_script_is_logged_and_spoils_no_other(open_shop, own_redis, caplog):
    shop = open_shop(capacity=2)
    holder, line = shop.visitor(), shop.room.line.client
    id = holder.get("/checkout/id").json()["id"]
    line.defer(Extend(id, hold="no number"))
    line.defer(Extend(id, hold=900_000))
    assert holder.poll()["expires_in"] == 900

    async def together():
        return await asyncio.gather(line.send(Extend(id, age="x")), line.send(Ask("good", Intent.JOIN)))

    assert not shop.run(together)[1].provisional
    assert "A script of waitroom_mw failed" in caplog.text
    assert "Outage" not in caplog.text
    assert not line.offline


def test_an_overtaken_reply_does_not_roll_the_settings_back(open_shop, monkeypatch):
    shop = open_shop()
    exchange = shop.room.line.client.exchange
    run = exchange._store.run

    async def race():
        answered, overtaken = asyncio.Event(), asyncio.Event()

        async def held_up(call):
            monkeypatch.undo()
            reply = await run(call)
            answered.set()
            await overtaken.wait()
            return reply

        monkeypatch.setattr(exchange._store, "run", held_up)
        slow = asyncio.create_task(exchange.run([]))
        await answered.wait()
        await shop.room.set(capacity=7)
        overtaken.set()
        await slow
        return shop.room.settings.capacity

    assert shop.run(race) == 7


def test_closing_shared_connections_under_a_call_is_no_outage(open_shop, caplog):
    shop = open_shop()

    async def close_meanwhile():
        calls = asyncio.gather(*(shop.room.line.client.configure() for _ in range(20)))
        await asyncio.sleep(0)
        await shop.middleware.backend.close()
        await calls

    shop.run(close_meanwhile)
    assert "Outage" not in caplog.text
