"""The reference that a visitor reads out, and what the support desk can do with it."""

import asyncio
import re

import httpx2
import pytest

from tests.conftest import on_embedded, on_redis
from tests.support.command import fails, succeeds, waitroom
from tests.support.processes import Uvicorn, eventually
from tests.support.shop import HTML, READ_TOKEN, SECRET, TOKEN
from waitroom_mw import ConfigError, Room
from waitroom_mw.admin import Admin
from waitroom_mw.feature import Feature, Notice, parse_reference, reference_of
from waitroom_mw.journal import Journal
from waitroom_mw.room import KnownVisit
from waitroom_mw.sale import Members
from waitroom_mw.testing import RoomTester


def id_of(visitor):
    return visitor.first["ticket"].split(".")[1]


def reference(visitor):
    return visitor.first["reference"]


def look_up(shop, visitor):
    return shop.run(shop.room.lookup, reference(visitor))


def logged(shop):
    return [change[1:] for change in shop.status().changes]


@pytest.mark.parametrize(
    "typed",
    ["K7M2-901A", " k7m2 9o1a\n", "k 7 m 2 9 O l a", "K7M2\u20139oIA", "\uff4b\uff17M2\u30fc901\uff21"],
)
def test_a_reference_is_read_however_it_is_typed(typed):
    assert parse_reference(typed) == "K7M2-901A"
    assert parse_reference(typed + "0") is parse_reference(typed.replace("9", "U")) is None


@on_embedded
def test_every_answer_and_page_has_the_reference_which_lets_nobody_in(open_shop):
    class Stop(Feature):
        async def before_request(self, visitor, ticket):
            return Notice("Stop")

    shop = open_shop(features=[Stop()])
    holder, waiter = shop.joined(2)
    assert reference_of("f" * 12 + "0000000021") == "0000-0011"
    assert holder.alive()["reference"] == reference_of(id_of(holder))
    assert f">{reference(holder)}<" in holder.get(headers=HTML).text
    assert f">{reference(waiter)}<" in waiter.get(headers=HTML).text
    assert {it["reference"] for it in (waiter.poll(), waiter.get().json(), waiter.leave())} == {
        reference(waiter)
    }
    guess = shop.visitor().post("/_waitroom/default/poll", {"waitroom-ticket": reference(holder)})
    assert guess.json() == {"status": "none", "room": "default"}


def test_a_caller_is_found_in_every_state(open_shop):
    shop = open_shop()
    start = pytest.approx(shop.clock.time(), abs=0.01)
    holder, away, present = shop.joined(3)
    shop.pass_time(12, staying=[holder, present])
    found = look_up(shop, present)
    assert (found.id, found.state, found.position, found.joined_at) == (id_of(present), "present", 1, start)
    assert (look_up(shop, away).state, look_up(shop, away).joined_at) == ("away", None)
    assert shop.run(shop.room.inside) == [look_up(shop, holder)]
    assert look_up(shop, holder).admitted_at == start
    away.leave()
    shop.clock.advance(21)
    assert (look_up(shop, holder).state, look_up(shop, holder).admitted_at) == ("lapsed", start)
    assert (look_up(shop, away).state, shop.run(shop.room.inside)) == ("left", [])
    shop.run(shop.room.release, reference(holder).lower())
    assert look_up(shop, holder).state == "completed"


def test_a_members_rank_is_not_shown_as_a_time(open_shop):
    shop = open_shop(features=[Members(lambda request: "member" in request.cookies, others=0.5)])
    shop.joined(6)
    shop.clock.advance(2)
    for member in (shop.visitor(), shop.visitor()):
        member.cookies["member"] = "1"
        member.first = member.join()
    found = look_up(shop, member)
    assert 1 < found.position < 7  # among the five who came earlier; it may share a rank with one
    assert found.joined_at is None


def test_a_long_line_is_searched_while_the_loop_goes_on(open_shop, monkeypatch):
    monkeypatch.setattr("waitroom_mw.queue.finding.SLICE", 10)
    shop = open_shop()
    RoomTester(shop.middleware).fill(waiting=300)
    last = shop.joined()

    async def search():
        lookup, turns = asyncio.ensure_future(shop.room.lookup(reference(last))), 0
        while not lookup.done():
            turns += 1
            await asyncio.sleep(0)
        return lookup.result().position, turns > 20

    assert shop.run(search) == (301, True)


def test_a_reference_that_two_visits_share_acts_on_neither(open_shop, monkeypatch):
    ids = iter(["a" * 12 + "0" * 10, "b" * 12 + "0" * 10])
    monkeypatch.setattr("waitroom_mw.room.line.line.new_id", lambda: next(ids))
    shop = open_shop()
    holder, waiter = shop.joined(2)
    with pytest.raises(ConfigError, match=f"{id_of(holder)} or {id_of(waiter)}"):
        shop.run(shop.room.end_visit, "0000-0000")
    assert (holder.alive()["status"], waiter.poll()["status"]) == ("pass", "wait")


def test_an_operators_ending_is_no_purchase_and_the_visitor_is_told(open_shop):
    shop = open_shop(capacity=2, on_event=lambda event: None)
    holder = shop.joined()
    assert shop.run(shop.room.end_visit, reference(holder)).state == "removed"
    assert shop.run(shop.room.end_visit, reference(holder)).state == "removed"
    shop.run(shop.room.release, id_of(holder))  # a late webhook
    status = shop.status()
    assert (status.active, status.totals.completed, status.completion_rate) == (0, 0, None)
    assert logged(shop) == [(f"visit {reference(holder)}", "inside", "removed")]

    told = {"status": "none", "room": "default", "reason": "left", "removed": True}
    for answer in (holder.alive(), holder.get().json(), holder.post("/checkout/pay").json()):
        assert answer == told | {"reference": reference(holder)}
    for language, words in {"en": "The shop has ended", "ja": "ショップ側で", "ko": "판매처에서"}.items():
        page = holder.get(headers={**HTML, "accept-language": language}).text
        assert re.search(f'role="alert">{words}', page)
        assert "<noscript><meta" not in page
    assert holder.join()["status"] == "pass"


def test_a_move_holds_for_the_present_and_the_away_but_yields_to_a_lapsed_holder(open_shop):
    shop = open_shop()
    holder, first, away, last = shop.joined(4)
    shop.pass_time(12, staying=[holder, first, last])
    assert shop.run(shop.room.move_to_front, reference(last)).position == 1
    assert shop.run(shop.room.move_to_front, reference(away)).state == "away"
    assert [it.poll()["position"] for it in (last, away, first)] == [1, 2, 3]
    assert logged(shop) == [
        (f"visit {reference(last)}", "position 2", "front"),
        (f"visit {reference(away)}", "away", "front"),
    ]
    with pytest.raises(ConfigError, match="is inside: only one who waits"):
        shop.run(shop.room.move_to_front, reference(holder))
    shop.pass_time(24, staying=[first, away, last])
    assert (last.poll()["status"], holder.poll()["position"], away.poll()["position"]) == ("pass", 1, 2)


@on_redis
def test_a_move_holds_at_once_on_another_worker_and_in_an_emptied_redis(open_shop, redis_server, where):
    one, two = open_shop(), open_shop()
    holder, first, last = one.joined(3)
    one.pass_time(12, staying=[holder, first])
    two.run(two.room.move_to_front, reference(last))
    assert last.poll()["position"] == 1
    redis_server.do("DEL", *redis_server.do("KEYS", f"*{where['namespace']}*"))
    first.poll()
    assert [it.poll()["position"] for it in (last, first)] == [1, 2]


def test_the_desk_serves_every_line_of_a_keyed_room(open_shop):
    room = Room("events", paths=["/events/{id}"], key=lambda it: it["id"], capacity=1)
    shop = open_shop(rooms=[room], features=[Admin(token=TOKEN, read_token=READ_TOKEN)])
    other, holder, _, last = visitors = [shop.visitor(f"events.{key}") for key in (7, 8, 8, 8)]
    for visitor in visitors:
        visitor.get(f"/events/{visitor.room[-1]}")
        visitor.first = visitor.poll()
    inside = shop.admin("GET", "inside", READ_TOKEN).json()["visits"]
    assert {it["room"]: it["reference"] for it in inside} == {
        it.room: reference(it) for it in (other, holder)
    }
    assert len(shop.run(room.inside, 1)) == 1
    assert f">{reference(holder)}<" in shop.admin("GET", "/").text
    assert reference(holder) not in shop.admin("GET", "/", READ_TOKEN).text  # a wallboard lists nobody
    assert shop.run(room["7"].lookup, reference(last)).state == "unknown"

    assert shop.admin("POST", f"visits/{reference(last)}/front", READ_TOKEN).status_code == 403
    assert shop.admin("POST", f"visits/{reference(last)}/front").json()["position"] == 1
    assert shop.admin("DELETE", f"visits/{reference(holder)}").json()["state"] == "removed"
    assert last.poll()["status"] == "pass"
    assert [after for *_, after in logged(shop)] == ["front", "removed"]
    assert shop.admin("POST", f"visits/{reference(other)}/release").json()["state"] == "completed"
    unknown = {"id": "0000-0000", "state": "unknown", "position": None, "expires_in": None}
    assert shop.admin("GET", "visits/0000-0000").json() == unknown


@on_embedded
def test_a_feature_lends_the_desk_a_longer_memory(open_shop):
    async def recall(reference):
        return [KnownVisit("0" * 22, joined_at=5, ending="left")] if reference == "0000-0000" else []

    shop = open_shop()
    shop.room.recall_with(recall)
    for name in ("oooo oooo", "0" * 22):
        found = shop.run(shop.room.lookup, name)
        assert (found.state, found.joined_at) == ("left", 5)
    assert look_up(shop, shop.joined()).state == "inside"


@on_redis
def test_the_command_is_a_desk_too(open_shop, where):
    holder, _, last = open_shop(clock=None).joined(3)
    place = "--store", where["store"], "--namespace", where["namespace"]
    assert re.search(
        r"position +2\n.*joined_at +20", succeeds("visit", *reference(last).split("-"), *place), re.S
    )
    assert re.search(r"position +1\n", succeeds("visit", reference(last), "--front", *place))
    assert succeeds("inside", *place).startswith(reference(holder))
    assert "removed" in succeeds("visit", reference(holder), "--end", *place)
    assert f"visit {reference(holder)}: inside -> removed" in succeeds("status", *place)
    for option in ([], ["--end"], ["--front"]):
        assert "no visit is known as '0000-0000'" in fails("visit", "0000-0000", *option, *place)


def test_the_command_finds_a_caller_in_any_room(store, where, stack, tmp_path):
    options = {"store": store or "memory", "secret": SECRET, "namespace": where["namespace"]}
    url = stack.enter_context(Uvicorn(tmp_path, "tests.support.several_rooms:app", **options)).url
    place = (
        ("--store", store, "--namespace", where["namespace"]) if store else ("--url", url, "--token", TOKEN)
    )
    httpx2.get(f"{url}/events/7")
    caller = httpx2.get(f"{url}/events/7").json()["reference"]
    eventually(lambda: "you joined" in waitroom("visit", caller, *place).stdout)
    assert re.search(r"room +tickets\.7", succeeds("visit", caller, "--room", "shop", *place))
    assert "is in tickets.7, not in shop" in fails("visit", caller, "--end", "--room", "shop", *place)
    assert "no room 'shops'" in fails("visit", caller, "--room", "shops", *place)
    assert "moved to the front" in succeeds("visit", caller, "--front", "--room", "tickets.7", *place)
    assert "is ended" in succeeds("visit", caller, "--end", *place)
    for typed in ("0000-0000", "", "a/b"):
        assert f"no visit is known as {typed!r}" in fails("visit", typed, *place)


@on_redis
def test_the_command_knows_from_a_journal_what_the_line_has_forgotten(open_shop, where):
    shop = open_shop(clock=None, features=[Journal()])
    holder = shop.joined()
    shop.run(shop.room.reset)
    said = succeeds("visit", reference(holder), "--store", where["store"], "--namespace", where["namespace"])
    assert re.search(r"state +expired\n.*joined_at +20", said, re.S)
