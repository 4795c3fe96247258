"""Today's code takes over the sale of play.py from each release: its Redis keys, cookies and links."""

from datetime import UTC, datetime

import pytest

from tests.compatibility import keys
from tests.compatibility.conftest import RELEASES, as_released, facts, picked, recorded
from tests.compatibility.play import play_on
from tests.compatibility.worker import Worker, path_of
from tests.support.mail import Mailbox
from tests.support.processes import eventually
from tests.support.shop import HTML
from waitroom_mw import Room


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def sale(release):
    return recorded(release, "sale")


@pytest.fixture
def mailbox(stack):
    return stack.enter_context(Mailbox())


@pytest.fixture
def worker(own_redis, mailbox, stack, release, sale):
    keys.load(own_redis.url, recorded(release, "redis"))
    return stack.enter_context(Worker(own_redis.url, mailbox.url, sale["now"]))


@pytest.fixture
def people(worker, sale):
    return {name: worker.visitor(**visitor) for name, visitor in sale["visitors"].items()}


def test_holders_and_waiters_of_every_room_stand_where_they_stood(people, sale):
    fields = "status", "room", "position", "waiting", "expires_in", "message", "paused", "opens_at", "ticket"
    for name, answer in sale["answers"].items():
        assert picked(people[name].poll(), *fields) == picked(answer, *fields), name
    assert people["holder"].get("/checkout/id").json()["id"] == sale["ids"]["holder"]
    assert [people["inside 7"].enters(f"/events/{key}") for key in (7, 8)] == [True, False]


def test_the_operator_sees_the_same_rooms(worker, sale):
    fields = (
        "mode",
        "message",
        "active",
        "waiting",
        "away",
        "settings",
        "overrides",
        "totals",
        "changes",
        "lines",
    )
    for name, room in sale["rooms"].items():
        today, released = worker.api(f"rooms/{name}"), picked(room, *fields)
        assert as_released(today, released) == released, name
        assert as_released(facts(today), facts(room)) == facts(room), name


def test_a_room_that_never_set_retention_gets_todays_default(own_redis, mailbox, stack, release, sale):
    class Upgraded(Worker):
        def parts(self, smtp):
            rooms, features = super().parts(smtp)
            club = Room("club", paths=["/club"], capacity=1)
            return [club if it.name == "club" else it for it in rooms], features

    keys.load(own_redis.url, recorded(release, "redis"))
    worker = stack.enter_context(Upgraded(own_redis.url, mailbox.url, sale["now"]))
    assert worker.api("rooms/club")["settings"]["retention"] == 1800
    worker.clock.advance(600)
    assert worker.visitor(**sale["visitors"]["ordinary"]).poll()["status"] == "pass"


def test_overrides_and_messages_can_be_undone(worker):
    shop, sold_out = worker.rooms["shop"], worker.rooms["events"][8]
    assert worker.visitor("events.8").join()["message"] == "Sold out"
    worker.run(sold_out.resume)
    assert worker.visitor("events.8").join()["status"] == "pass"
    worker.run(shop.revert, "capacity")
    settings = worker.run(shop.status).settings
    assert (settings.capacity, settings.max_stay) == (1, 200)


def test_a_hold_lasts_to_its_end(worker, people):
    worker.clock.advance(800)
    assert picked(people["at the bank"].poll(), "status", "expires_in") == {
        "status": "pass",
        "expires_in": 33,
    }


def test_ended_visits_stay_ended(worker, people, sale):
    states = {name: worker.api(f"rooms/shop/visits/{id}")["state"] for name, id in sale["ids"].items()}
    assert states == {"holder": "inside", "at the bank": "inside"} | {
        name: name for name in ("completed", "left", "lapsed")
    }
    for name in ("completed", "left"):
        assert picked(people[name].poll(), "status", "reason") == {"status": "none", "reason": name}


def test_those_who_were_silent_come_back_to_their_places(worker, people, sale):
    assert [people[name].poll()["position"] for name in ("first", "away", "second")] == [1, 2, 3]
    assert worker.visitor("shop").post("/_waitroom/shop/poll", sale["headers"]).json()["position"] == 4
    assert worker.visitor("shop").join()["position"] == 5
    worker.run(worker.rooms["shop"].resume)
    assert people["lapsed"].get("/checkout/id").json()["id"] == sale["ids"]["lapsed"]
    people["holder"].complete()
    assert [people[name].enters() for name in ("second", "first")] == [False, True]


def test_the_cookies_alone_rebuild_an_emptied_redis(worker, people, own_redis, sale):
    people["first"].poll()
    own_redis.do("FLUSHDB")
    people["second"].poll()
    assert people["holder"].get("/checkout/id").json()["id"] == sale["ids"]["holder"]
    assert [people[name].poll()["position"] for name in ("first", "second")] == [1, 2]


def test_the_draw_comes_out_the_same_and_reminders_go_out(worker, mailbox, people, sale):
    later = play_on(worker, mailbox, sale)
    assert later["draw"] == sale["draw"]
    assert sorted(it.recipients[0] for it in mailbox.mails) == ["ann@example.com", "bob@example.com"]
    link = path_of(sale["reminders"]["ann@example.com"])
    assert people["bob"].get(link, HTML).status_code == 403
    assert people["ann"].get(link, HTML).headers["location"] == "/slow?for=ann"


def test_the_desk_knows_a_place_that_only_a_reminder_keeps(worker, people):
    reference = people["ann"].poll()["reference"]
    worker.run(worker.rooms["slow"].pause)
    worker.tick()
    worker.clock.advance(500)
    worker.tick()
    assert worker.api(f"rooms/slow/visits/{reference}")["state"] == "away"


def test_a_registration_is_known_and_its_link_cancels_it(worker, people, sale):
    fields = {"email": "ann@example.com", "consent": True}
    assert people["ann"].post("/_waitroom/slow/notify", json=fields).json()["result"] == "already_registered"
    assert (
        worker.visitor("slow").post(path_of(sale["links"]["cancel bob@example.com"]), HTML).status_code == 200
    )
    assert [it["Registered"] for it in facts(worker.api("rooms/slow")).values() if "Registered" in it] == [1]


def test_invitations_have_the_uses_that_were_left(worker, sale):
    for name, left in [("spent", 0), ("used once of twice", 1), ("unused", 1)]:
        answers = [worker.visitor("club").post(path_of(sale["links"][name])) for _ in range(left + 1)]
        assert [it.status_code for it in answers] == [200] * left + [410], name
        assert answers[-1].json()["detail"] == "invitation_spent"


def test_a_new_member_stands_behind_the_old_one_and_before_the_others(worker, people):
    position = worker.visitor("club", {"member": "yes"}).join()["position"]
    assert people["member"].poll()["position"] < position < people["laptop"].poll()["position"]


def test_an_account_moves_its_place_to_a_second_device(worker, people, sale):
    phone = worker.visitor("club")
    phone.get("/login?as=ann")
    assert phone.join()["position"] == sale["answers"]["laptop"]["position"]
    assert people["laptop"].poll()["status"] == "none"


def test_spent_solutions_and_an_addresss_tickets_still_count(worker, sale):
    answers = [
        worker.visitor("guarded").post("/_waitroom/guarded/join", {"waitroom-solution": solution}).json()
        for solution in sale["solutions"].values()
    ]
    assert [it.get("detail", it["status"]) for it in answers] == ["challenge", "pass", "too_many_tickets"]


def test_an_incident_stays_open_and_a_window_keeps_its_points(worker):
    worker.alerts.record("declined", bank="south")
    worker.alerts.record("declined", bank="north")
    worker.pass_time(36)
    eventually(lambda: worker.tick() or len(worker.incidents) >= 2)
    told = {(it.event, it.facets["bank"], it.value) for it in worker.incidents}
    assert (told, len(worker.incidents)) == ({("close", "north", 1), ("open", "south", 3)}, 2)


def test_the_operator_is_still_signed_in_and_has_the_history(worker, people, sale):
    page = people["operator"].get("/_waitroom/admin/", HTML)
    assert (page.status_code, "Declines (bank=north)" in page.text) == (200, True)
    released = sale["rooms"]["shop"]["last_minute"]
    assert released["arrivals_per_minute"]
    assert as_released(worker.api("rooms/shop")["last_minute"], released) == released
    assert people["operator"].post("/_waitroom/admin/api/rooms/shop/resume").json()["mode"] == "open"
    copy = people["operator"].cookie_header
    people["operator"].post("/_waitroom/admin/sign-out")
    assert people["operator"].get("/_waitroom/admin/", copy).status_code == 401


def test_a_session_opens_whole_and_ends_with_its_user(worker, people):
    visitor = people["signed in"]
    assert visitor.get("/session").json() == {
        "data": {"cart": {"seats": ["A1", "가2"], "total": 12.5}},
        "user": "bob",
        "flashes": ["Welcome"],
        "page": {"step": 2},
        "user_data": {"theme": "dark"},
    }
    assert visitor.get("/session").json()["flashes"] == []
    worker.run(worker.sessions.end_sessions, "bob")
    assert [people[name].get("/session").json()["user"] for name in ("signed in", "laptop")] == [None, "ann"]


def test_a_lock_is_held_until_it_goes_stale(worker, sale):
    lock = worker.sessions.lock("export")
    holder = worker.run(lock.holder)
    assert (holder.owner, holder.reason) == ("bob", "the order export")
    assert holder.since == datetime.fromtimestamp(sale["now"], UTC)
    assert not worker.run(lock.acquire)
    worker.clock.advance(120)
    assert worker.run(lock.acquire)
    assert worker.run(lock.release)
