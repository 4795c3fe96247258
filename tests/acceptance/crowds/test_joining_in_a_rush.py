"""Newcomers who come faster than the store can be asked, and tickets that never come back."""

import asyncio
import gc
import gzip
import math
import re

import httpx2
import pytest

from tests.conftest import on_redis
from tests.support.processes import eventually
from tests.support.sale import positions
from tests.support.shop import HTML, TOKEN
from waitroom_mw import events
from waitroom_mw.admin import Admin
from waitroom_mw.feature import Feature
from waitroom_mw.journal import Journal
from waitroom_mw.queue import door, machine
from waitroom_mw.sale import AddressLimit, Opening, Stock
from waitroom_mw.web.decide import pacer

pytestmark = pytest.mark.usefixtures("no_background_work")


@pytest.fixture
def rush(monkeypatch):
    """Puts a worker in a rush. Its places reach the store with the next call, and not by a timer."""
    monkeypatch.setattr("waitroom_mw.web.decide.rush.LASTS", math.inf)
    monkeypatch.setattr(door, "GATHER", 3600)

    def rush(shop):
        shop.run(shop.middleware._pacer.rush.keep_on)
        return shop

    return rush


def kill(shop):
    shop.room.line.client.door.unsent.clear()


def together(shop, count):
    async def join():
        return await asyncio.gather(*(shop.visitor().act_on_the_loop("join") for _ in range(count)))

    return shop.run(join)


def order_of(answer):
    return int(answer["ticket"].split(".")[2])


def test_a_burst_starts_a_rush_in_which_all_get_tickets_in_order(open_shop, monkeypatch):
    monkeypatch.setattr("waitroom_mw.web.decide.rush.BURST", 50)
    shop = open_shop(capacity=5)
    answers = together(shop, 300)
    assert [it["status"] for it in answers] == ["pass"] * 5 + ["wait"] * 295
    assert sum("estimated" in it for it in answers) > 200
    assert list(map(order_of, answers)) == sorted(map(order_of, answers))
    eventually(lambda: shop.room.line.last_status().waiting == 295)
    last = shop.visitor().post("/_waitroom/default/poll", {"waitroom-ticket": answers[-1]["ticket"]})
    assert (last.json()["position"], answers[-1]["position"] >= 295) == (295, True)


def test_a_holder_is_served_before_a_rush_has_been(open_shop, rush):
    shop, thresholds = open_shop(), gc.get_threshold()
    holder = shop.joined()

    async def heartbeat_behind_the_crowd():
        crowd = [asyncio.create_task(shop.visitor().act_on_the_loop("join")) for _ in range(500)]
        await asyncio.create_task(holder.act_on_the_loop("alive"))
        return sum(it.done() for it in crowd), [it["position"] for it in await asyncio.gather(*crowd)]

    served_before, told = rush(shop).run(heartbeat_behind_the_crowd)
    assert (served_before < 100, told) == (True, list(range(1, 501)))
    assert gc.get_threshold()[0] > thresholds[0]
    shop.run(shop.middleware._pacer.rush.end)
    assert gc.get_threshold() == thresholds


def test_an_ordinary_line_has_exact_positions(open_shop):
    answers = together(open_shop(), 80)
    assert sorted(it.get("position", 0) for it in answers) == list(range(80))
    assert not any("estimated" in it for it in answers)


def test_a_ticket_comes_without_the_store_and_its_place_follows(open_shop, rush):
    seen = []
    shop = open_shop()
    shop.room.listen(seen.append, events.Joined)
    holder, first = shop.joined(2)
    calls = shop.room.line.client.view.snapshot
    crowd = rush(shop).joined(5)
    assert shop.room.line.client.view.snapshot is calls
    assert [(it.first["position"], it.first["estimated"]) for it in crowd] == [(n, True) for n in range(2, 7)]
    assert (shop.status().waiting, shop.status().totals.joined) == (6, 7)
    eventually(lambda: len(seen) == 7)
    assert "estimated" not in crowd[0].poll()
    holder.complete()
    assert [it.enters() for it in (crowd[0], first)] == [False, True]


def test_the_page_says_that_its_position_is_an_estimate(open_shop, rush):
    shop = open_shop()
    shop.joined()
    assert re.search('id="asleep" hidden>', shop.visitor().get(headers=HTML).text)
    page = rush(shop).visitor().get(headers=HTML).text
    assert 'id="position">2<' in page
    assert 'id="asleep">These figures are estimates.' in page


def test_free_slots_are_filled_at_once_and_full_means_max_waiting(open_shop, rush):
    answers = [it.first["status"] for it in rush(open_shop(capacity=2, max_waiting=3)).joined(6)]
    assert answers == ["pass", "pass", "wait", "wait", "wait", "full"]


def test_polls_give_way_and_newcomers_do_not(open_shop, rush, monkeypatch):
    shop = open_shop(retention=60)
    former = shop.joined()
    former.leave()
    del former.cookies["waitroom_default_pass"]
    shop.clock.advance(61)
    _, waiter = shop.joined(2)
    monkeypatch.setattr(pacer, "QUEUE_IN_A_RUSH", 0)
    monkeypatch.setattr(pacer.Pacer, "allowance", property(lambda _: 0, lambda *_: None), raising=False)
    assert rush(shop).visitor().join()["position"] == 2
    assert former.join()["position"] == 3
    assert (waiter.poll()["status"], waiter.poll()["position"]) == ("wait", None)


@on_redis
def test_a_killed_worker_loses_nobodys_place_however_long_their_ttl(open_shop, rush):
    dying, other = (open_shop(max_polls=1, retention=20) for _ in range(2))
    dying.run(dying.room.pause)
    crowd = rush(dying).joined(60)
    kill(dying)
    last, other_last = other.same_browser(crowd[-1]), other.same_browser(crowd[-2])
    assert crowd[-1].first["ttl"] > 60
    other.clock.advance(crowd[-1].first["ttl"])
    later = other.joined()
    assert positions([last, later]) == [1, 2]
    other.clock.advance(crowd[-1].first["ttl"])
    assert other_last.poll()["reason"] == "expired"


def test_a_ticket_that_the_store_has_not_heard_of_can_leave(open_shop, rush):
    shop = open_shop()
    shop.joined()
    visitor = rush(shop).joined()
    kill(shop)
    assert [visitor.leave()["reason"], visitor.poll()["reason"]] == ["left", "left"]


def test_a_spent_ticket_claims_no_place_once_its_ending_is_forgotten(open_shop, rush):
    shop = open_shop(retention=7200)
    holder = shop.joined()
    buyer = rush(shop).joined()
    holder.complete()
    assert buyer.enters()
    buyer.complete()
    del buyer.cookies["waitroom_default_pass"]
    shop.clock.advance(machine.ENDED_FOR / 1e6 + 1)
    assert buyer.poll()["status"] == "none"


def test_a_reset_ends_the_places_that_are_on_their_way(open_shop, rush):
    shop = open_shop()
    shop.joined()
    visitor = rush(shop).joined()
    shop.run(shop.room.reset)
    assert (visitor.poll()["reason"], shop.status().waiting) == ("reset", 0)


def test_before_an_opening_with_a_stock_and_a_journal(open_shop, rush, clock):
    features = [Opening(at=clock.time() + 5), Stock(3), Journal(), Admin(token=TOKEN)]
    shop = open_shop(features=features)
    crowd = rush(shop).joined(20)
    assert {(it.first["status"], it.first["left"]) for it in crowd} == {("early", 3)}
    assert len(shop.room.line.client.door.unsent) == 20
    shop.run(shop.room.pause)
    clock.advance(5)
    drawn = [it for _, it in sorted(zip(positions(crowd), crowd, strict=True))]
    assert drawn != crowd
    shop.run(shop.room.resume)
    for buyer in drawn[:3]:
        assert buyer.post("/checkout/pay").status_code == 200
    shop.tick()
    report = shop.admin("GET", "report.json").json()
    assert (drawn[3].poll()["detail"], report["complete"]) == ("sold_out", True)
    assert report["audit"]["unexplained"] == 0


def test_whom_a_slow_feature_accepts_keeps_their_time_of_arrival(open_shop, rush):
    class Slow(Feature):
        decided = asyncio.Event()

        async def join(self, arrival, proceed):
            if arrival.visitor.query("slow"):
                await self.decided.wait()
            return await proceed()

    shop = open_shop(features=[Slow(), AddressLimit(tickets=3)])
    shop.joined()

    async def join_slowly():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(shop.middleware)) as client:
            return (await client.post("http://x/_waitroom/default/join?slow=1")).json()["ticket"]

    slow = rush(shop).client.portal.start_task_soon(join_slowly)
    eventually(lambda: shop.middleware._pacer.rush.joining)
    _, second, refused = shop.joined(3)
    assert refused.first["detail"] == "too_many_tickets"
    shop.run(Slow.decided.set)
    poll = shop.visitor().post("/_waitroom/default/poll", {"waitroom-ticket": slow.result()})
    assert (poll.json()["position"], second.poll()["position"]) == (1, 3)


@pytest.mark.parametrize("rushing", [False, True])
def test_tickets_that_never_come_back_push_out_nobody_who_is_away(open_shop, rush, rushing):
    shop = open_shop(max_waiting=10, retention=1800)
    shop.run(shop.room.pause)
    away = shop.joined(3)
    assert positions(away) == [1, 2, 3]
    for _ in range(5):
        shop.clock.advance(15)
        assert shop.status().away <= 13
        assert {it.first["status"] for it in (rush(shop) if rushing else shop).joined(10)} == {"wait"}
        shop.status()
    assert positions(away) == [1, 2, 3]


def retry(shop, clients, seconds, headers=None, each_step=lambda: None):
    """Clients without cookies obey Retry-After. Returns those never served, and the longest idle time."""
    due, idle, longest = dict.fromkeys(range(clients), 0.0), 0, 0
    for now in (step / 2 for step in range(2 * seconds)):
        for client in [it for it in due if due[it] <= now]:
            response = shop.visitor().get(headers=headers)
            due[client] = now + int(response.headers.get("retry-after", 0))
            if response.status_code == 200:
                del due[client]
        each_step()
        status = shop.status()
        idle = idle + 0.5 if due and status.active < status.capacity else 0
        longest = max(longest, idle)
        shop.clock.advance(0.5)
    return len(due), longest


@pytest.mark.parametrize(("clients", "headers", "most_idle"), [(6, None, 6), (6, HTML, 9), (24, None, 6)])
def test_clients_that_only_retry_are_all_served(open_shop, clients, headers, most_idle):
    unserved, idle = retry(open_shop(capacity=2), clients, 8 * clients, headers)
    assert (unserved, idle <= most_idle) == (0, True), idle


@pytest.mark.parametrize("joins_at", [1, 11, 15, 19])
def test_they_overtake_no_browser_that_has_just_joined(open_shop, clock, joins_at):
    shop, steps, browser = open_shop(capacity=2), iter(range(1000)), {}

    def browse():
        if next(steps) == joins_at:
            browser["it"], browser["before"] = shop.visitor(), shop.status().totals.admitted
            browser["due"] = clock.time() + int(browser["it"].get(headers=HTML).headers["retry-after"])
        elif "admitted" not in browser and browser.get("due", math.inf) <= clock.time():
            answer = browser["it"].poll()
            browser["due"] = clock.time() + answer["ttl"]
            if answer["status"] == "pass":
                browser["admitted"] = shop.status().totals.admitted

    retry(shop, 6, 25, each_step=browse)
    assert browser["admitted"] - browser["before"] <= 2, "with two slots, it is in the next round"


def test_a_flood_of_sleeping_tickets_keeps_no_slot_idle(open_shop, rush):
    shop = open_shop(max_polls=1)
    holder = shop.joined()
    sleeper = rush(shop).joined(600)[-1]
    asking = shop.joined()
    asking.poll()
    holder.complete()
    shop.pass_time(8, step=1)
    shop.status()
    assert asking.enters()
    assert sleeper.poll()["position"] == 1


def test_a_new_ticket_takes_away_the_old_proof(open_shop):
    shop = open_shop()
    former = shop.joined()
    former.complete()
    shop.joined()
    assert former.join()["status"] == "wait"
    assert list(former.cookies) == ["waitroom_default", "waitroom_default_done"]


def test_the_wait_pages_assets_are_small_and_are_kept(open_shop):
    shop = open_shop()
    shop.joined()
    urls = re.findall(r'(?:src|href)="(/[^"]+\?v=\w+)"', shop.visitor().get(headers=HTML).text)
    assert len(urls) == 3
    for url in urls:
        plain = shop.visitor().get(url, {"accept-encoding": "gzip;q=0"})
        packed = shop.visitor().get(url, {"accept-encoding": "gzip, br"})
        assert plain.headers["cache-control"] == "public, max-age=31536000, immutable"
        assert ("content-encoding" in plain.headers, "set-cookie" in plain.headers) == (False, False)
        assert packed.content == plain.content
        assert int(packed.headers["content-length"]) == len(gzip.compress(plain.content))
        assert shop.visitor().get(url, {"if-none-match": plain.headers["etag"]}).status_code == 304
