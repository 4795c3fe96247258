import asyncio
import threading

import pytest

from tests.conftest import on_redis
from tests.support.processes import RedisServer, eventually
from tests.support.shop import HTML
from waitroom_mw import ConfigError, StoreUnavailableError, events


def test_a_setting_is_overridden_logged_and_reverted(open_shop):
    shop = open_shop()
    _, waiter = shop.joined(2)
    shop.run(shop.room.set, capacity=2, max_stay=120)
    assert waiter.poll()["status"] == "pass"
    assert shop.status().overrides == {"capacity": 1, "max_stay": 300}
    shop.run(shop.room.revert, "capacity")
    status = shop.status()
    assert (status.capacity, status.active, status.settings.max_stay) == (1, 2, 120)
    assert [it[1:] for it in status.changes] == [
        ("capacity", 1, 2),
        ("max_stay", 300, 120),
        ("capacity", 2, 1),
    ]
    shop.run(shop.room.revert)
    assert shop.status().overrides == {}


def test_the_log_is_bounded(open_shop):
    shop = open_shop()
    for capacity in range(2, 110):
        shop.run(shop.room.set, capacity=capacity)
    assert [change.after for change in shop.status().changes] == list(range(10, 110))


@pytest.mark.parametrize(
    "bad", [{"retention": 5}, {"capcity": 5}, {"heartbeat": 30}, {"opens_at": "2030-01-01"}]
)
def test_one_bad_value_changes_nothing(open_shop, bad):
    shop = open_shop()
    with pytest.raises(ConfigError, match=next(iter(bad))):
        shop.run(shop.room.set, capacity=9, **bad)
    assert (shop.status().capacity, shop.status().changes) == (1, ())


def test_longer_retention_disturbs_nobody_and_none_drops_those_away(open_shop):
    shop = open_shop()
    holder, away, present = shop.joined(3)
    shop.run(shop.room.set, retention=600)
    shop.pass_time(100, staying=[holder, present])
    assert (shop.status().away, present.poll()["position"]) == (1, 1)
    shop.run(shop.room.set, retention=0)
    assert (shop.status().away, shop.status().waiting) == (0, 1)
    assert away.poll()["reason"] == "expired"


def test_a_pause_keeps_the_line_and_lets_a_lapsed_holder_back(open_shop):
    shop = open_shop(capacity=2)
    holder = shop.joined()
    shop.run(shop.room.pause)
    waiter = shop.joined()
    assert (waiter.first["status"], waiter.first["eta"], waiter.first["paused"]) == ("wait", None, True)
    shop.pass_time(30, staying=[waiter])
    assert holder.enters()
    shop.run(shop.room.resume)
    assert waiter.enters()


def test_closing_turns_away_all_but_those_inside(open_shop):
    shop = open_shop()
    holder, waiter = shop.joined(2)
    shop.run(shop.room.close, "Sold <b>out</b>")
    late = shop.visitor()
    assert late.join() == {"status": "closed", "room": "default", "ttl": 10, "message": "Sold <b>out</b>"}
    page = late.get(headers=HTML).text
    assert "Sold &lt;b&gt;out" in page
    assert "<b>" not in page
    assert not late.cookies
    assert holder.post("/checkout/pay").status_code == 200
    assert waiter.poll()["status"] == "closed"
    shop.run(shop.room.resume)
    assert late.join()["position"] == 2
    assert waiter.enters()


def test_everyone_is_let_through_and_the_excess_drains(open_shop):
    shop = open_shop(admit_per_minute=1)
    crowd = shop.joined(9)
    shop.run(shop.room.admit_everyone)
    assert all(visitor.enters() for visitor in crowd)
    shop.run(shop.room.resume)
    assert shop.joined().first["status"] == "wait"
    assert shop.status().active == 9


def test_a_message_reaches_those_who_wait(open_shop):
    shop = open_shop()
    holder, waiter = shop.joined(2)
    shop.run(shop.room.announce, ' 残り "100" ')
    assert waiter.poll()["message"] == '残り "100"'
    assert "message" not in holder.alive()
    with pytest.raises(ConfigError, match="500"):
        shop.run(shop.room.announce, "x" * 501)
    shop.run(shop.room.announce, None)
    assert "message" not in waiter.poll()


def test_a_visit_is_looked_up_by_its_id(open_shop):
    shop = open_shop()
    holder, away, present = crowd = shop.joined(3)
    ids = [visitor.first["ticket"].split(".")[1] for visitor in crowd]

    def states():
        return [shop.run(shop.room.lookup, id).state for id in ids]

    assert shop.run(shop.room.lookup, ids[2]).position == 2
    shop.pass_time(12, staying=[holder, present])
    assert states() == ["inside", "away", "present"]
    away.leave()
    shop.clock.advance(21)
    assert states() == ["lapsed", "left", "away"]
    shop.run(shop.room.release, ids[0])
    assert states()[0] == "completed"
    assert shop.run(shop.room.lookup, "nonsense").state == "unknown"


def test_a_lookup_shows_a_hold(open_shop):
    shop = open_shop()
    holder = shop.joined()
    holder.get("/checkout/hold?seconds=600")
    assert shop.run(shop.room.lookup, holder.first["ticket"].split(".")[1]).expires_in == 600


@on_redis
def test_changes_reach_other_workers_and_outlast_a_restart(open_shop):
    first, second = open_shop(), open_shop()
    second.run(second.room.close, "Sold out")
    assert first.visitor().join()["status"] == "closed"
    first.run(first.room.set, capacity=7)
    restarted = open_shop(capacity=3, retention=90).status()
    assert (restarted.mode, restarted.capacity, restarted.settings.retention) == ("closed", 7, 90)
    assert restarted.overrides == {"capacity": 3}
    first.run(first.room.resume)
    second.tick()
    assert second.visitor().enters()


@on_redis
def test_a_deploy_says_which_of_its_changes_an_override_hides(open_shop, caplog):
    first = open_shop()
    first.run(first.room.set, capacity=7, max_stay=100)
    open_shop(retention=90).status()
    assert "no effect" not in caplog.text
    open_shop(capacity=3).status()
    assert [it for it in caplog.messages if "no effect" in it] == [
        "The new capacity of room 'default' has no effect: an operator's override wins until it is reverted"
    ]


def test_listeners_hear_typed_events(open_shop):
    heard, completions = [], []
    shop = open_shop(on_event=heard.append)

    async def on_completion(event):
        completions.append(event.visit_id)

    shop.room.listen(on_completion, events.Completed)
    _, second, third = shop.joined(3)
    third.leave()
    shop.pass_time(21, staying=[second])
    second.complete()
    second.complete()
    eventually(lambda: len(heard) == 8 and completions)
    kinds = "Joined Admitted Joined Joined Left Lapsed Admitted Completed"
    assert " ".join(type(event).__name__ for event in heard) == kinds
    assert heard[6].waited == pytest.approx(21, abs=0.01)
    assert completions == [second.first["ticket"].split(".")[1]]


def test_slow_and_failing_listeners_cost_no_request_and_no_other_listener(open_shop, stack, caplog):
    shop, heard, stuck = open_shop(capacity=5), [], threading.Event()
    stack.callback(stuck.set)

    async def never(event):
        await asyncio.Event().wait()

    for listener in (lambda event: stuck.wait(), never, lambda event: 1 / 0, heard.append):
        shop.room.listen(listener, events.Joined)
    assert all(shop.visitor().enters() for _ in range(5))
    eventually(lambda: len(heard) == 5 and "ZeroDivisionError" in caplog.text)
    assert caplog.text.count("logged once") == 1


@on_redis
def test_an_outage_is_an_event_and_controls_survive_an_emptied_redis(open_shop, tmp_path):
    with RedisServer(tmp_path) as redis:
        heard = []
        shop = open_shop(store=redis.url)
        shop.room.listen(heard.append, events.Outage)
        shop.run(shop.room.pause)
        redis.kill()
        with pytest.raises(StoreUnavailableError):
            shop.run(shop.room.resume)
        redis.start()
        eventually(lambda: [event.over for event in heard] == [False, True])
        assert open_shop(store=redis.url).status().mode == "paused"


def test_a_reset_whose_answer_is_lost_runs_once(open_shop, monkeypatch):
    shop = open_shop()
    shop.joined(2)
    store = shop.room.line.client.exchange._store
    run = store.run

    async def run_twice(call):
        await run(call)
        return await run(call)

    monkeypatch.setattr(store, "run", run_twice)
    shop.run(shop.room.reset)
    assert [it.what for it in shop.status().changes] == ["reset"]
