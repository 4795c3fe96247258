"""The rules of an outage, one by one, on the manual clock."""

import asyncio
import contextlib

import pytest

from tests.support.processes import RedisServer, eventually, free_port


@pytest.fixture
def own_redis(tmp_path, stack):
    return stack.enter_context(RedisServer(tmp_path))


@pytest.fixture
def store(own_redis):
    return own_redis.url


@pytest.fixture
def outage(own_redis):
    @contextlib.contextmanager
    def outage(*shops):
        own_redis.do("CONFIG", "SET", "maxmemory", 1)
        yield
        own_redis.do("CONFIG", "SET", "maxmemory", 0)
        for shop in shops:
            eventually(lambda shop=shop: shop.run(shop.room.line.sync) or not shop.room.line.offline)

    return outage


@pytest.mark.parametrize(("policy", "admitted"), [("auto", 2), ("admit", 4), ("wait", 0)])
def test_newcomers_follow_the_policy_and_are_registered_afterwards(open_shop, outage, policy, admitted):
    shop = open_shop(capacity=3, on_outage=policy)
    holder = shop.joined()
    with outage(shop):
        newcomers = shop.joined(4)
        assert [visitor.enters() for visitor in newcomers] == [n < admitted for n in range(4)]
        assert holder.enters()
    assert shop.status().active == 1 + admitted
    positions = [visitor.poll().get("position") for visitor in newcomers]
    assert positions == ([None] * 4 if policy == "admit" else [None, None, 1, 2])


def test_with_a_line_at_last_contact_newcomers_wait(open_shop, outage):
    shop = open_shop()
    holder, waiter = shop.joined(2)
    holder.complete()
    with outage(shop):
        late = shop.joined()
        assert (late.first["status"], late.first["position"]) == ("wait", None)
    assert late.poll()["position"] == 2
    assert waiter.enters()


def test_with_no_contact_ever_newcomers_wait(open_shop):
    assert not open_shop(store=f"redis://127.0.0.1:{free_port()}").visitor().enters()


def test_a_gap_counts_against_nobody_and_is_credited_once(open_shop, outage, clock):
    one, two = open_shop(), open_shop()
    holder, *waiters = one.joined(3)
    with outage(one, two):
        for shop in (one, two):
            shop.same_browser(waiters[0]).poll()
        clock.advance(3600)
    assert [waiter.poll()["position"] for waiter in reversed(waiters)] == [2, 1]
    assert holder.poll()["expires_in"] == 300
    clock.advance(20)
    assert one.status().active == 0


def test_an_emptied_redis_is_rebuilt_from_the_tickets(open_shop, own_redis, clock):
    shop = open_shop()
    reset = shop.joined()
    shop.run(shop.room.reset)
    expired = shop.joined(2)[1]
    shop.pass_time(400, step=400)
    shop.status()
    holder, *waiters = shop.joined(4)
    own_redis.do("FLUSHALL")

    newcomer = shop.joined()
    assert newcomer.first["status"] == "wait"
    for waiter in reversed(waiters):
        waiter.poll()
    assert holder.enters()
    assert [visitor.poll()["position"] for visitor in (*waiters, newcomer)] == [1, 2, 3, 4]
    assert [visitor.poll()["reason"] for visitor in (reset, expired)] == ["reset", "expired"]
    holder.complete()
    assert not waiters[0].enters(), "nobody new for one longest poll"
    shop.pass_time(9, staying=waiters)
    clock.advance(1)
    assert waiters[0].enters()


def test_a_busy_pool_is_no_outage(open_shop, caplog):
    shop = open_shop()

    async def rush():
        await asyncio.gather(*(shop.room.line.configure() for _ in range(300)))

    shop.run(rush)
    assert "Outage" not in caplog.text
    assert shop.visitor().enters()
