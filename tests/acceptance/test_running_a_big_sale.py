import hashlib
import itertools
import json
import random
import re
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from starlette.responses import Response
from starlette.routing import Route
from starlette.testclient import TestClient

from tests.conftest import on_embedded, on_redis
from tests.support.command import fails, succeeds
from tests.support.processes import ROOT
from tests.support.shop import HTML, SECRET, TOKEN, Shop, Visitor, build_app
from waitroom_mw import ConfigError, Room, WaitingRoomMiddleware
from waitroom_mw.admin import Admin
from waitroom_mw.queue.settings import Settings
from waitroom_mw.sale import (
    AddressLimit,
    Invitations,
    Members,
    OnePerAccount,
    Opening,
    PassLimit,
    ProofOfWork,
)
from waitroom_mw.sale.ranks import Lottery
from waitroom_mw.sessions import SessionMiddleware
from waitroom_mw.simulator import Crowd, Scenario, simulate

PAGE = "http://testserver/checkout?show=1"


def positions(visitors):
    """In a paused or full room. The first round makes everyone present."""
    return [[visitor.poll()["position"] for visitor in visitors] for _ in range(2)][1]


def joins(shop, **cookies):
    visitor = shop.visitor()
    visitor.cookies |= cookies
    visitor.first = visitor.join()
    return visitor


def is_member(connection):
    return "member" in connection.cookies


def panel(shop):
    shop.tick()
    return shop.admin("GET").json()["features"][0]["facts"]


class TestOpening:
    @pytest.fixture
    def open_sale(self, open_shop, clock):
        at = clock.time() + 100

        def open_sale(*features, secret=SECRET, **options):
            opening = Opening(at=at, closes_at=at + 50, **options)
            return open_shop(features=[opening, *features, Admin(token=TOKEN)], retention=600, secret=secret)

        return open_sale

    def open_paused(self, shop):
        shop.run(shop.room.pause)
        shop.clock.advance(100)

    def test_early_visitors_learn_only_the_time_and_stand_before_the_late(self, open_sale):
        shop = open_sale()
        early = shop.joined(40)
        assert {(it.first["status"], it.first["opens_in"], "position" in it.first) for it in early} == {
            ("early", 100, False)
        }
        assert "01:40" in early[0].get(headers=HTML).text
        assert early[0].join().get("ticket") is None
        self.open_paused(shop)
        order = positions(early + shop.joined(5))
        assert sorted(order[:40]) == list(range(1, 41)) != order[:40]
        assert order[40:] == [41, 42, 43, 44, 45]
        assert panel(shop)["Came early"] == 40

    def test_the_draw_is_independent_of_arrival_and_of_polling(self, open_sale, monkeypatch):
        monkeypatch.setattr("waitroom_mw.sale.ranks.randbits", random.Random(1).getrandbits)
        shop, crowd = open_sale(), []
        for _ in range(20):
            crowd += shop.joined(15)
            shop.pass_time(1, staying=crowd[:10])
        self.open_paused(shop)
        correlation = statistics.correlation(list(range(300)), positions(crowd))
        assert abs(correlation) < 2.58 / 300**0.5  # Spearman's test, at 1%

    @on_embedded
    def test_lots_are_drawn_evenly_and_only_by_the_secret(self, store):
        ours, guess, count = Lottery([SECRET]), Lottery(["a guess at the secret"]), 20_000
        lots = [ours.lot(number) for number in range(1, count + 1)]
        drawn = sorted(range(count), key=lambda number: ours.rank(lots[number]))
        cells = [0] * 100
        for position, arrival in enumerate(drawn):
            cells[position * 10 // count * 10 + arrival * 10 // count] += 1
        assert sum((it - 200) ** 2 / 200 for it in cells) < 113.5  # chi-squared with 81 degrees, at 1%
        assert abs(statistics.correlation(*([it.rank(lot) for lot in lots] for it in (ours, guess)))) < 0.02

    @on_redis
    def test_the_draw_survives_an_emptied_redis_and_a_new_secret(self, open_sale, redis_server):
        shop = open_sale()
        crowd = shop.joined(20)
        self.open_paused(shop)
        drawn = positions(crowd)
        redis_server.do("FLUSHDB")
        assert positions(crowd[::-1])[::-1] == drawn
        rotated = open_sale(secret=[SECRET, "the secret that signs from now on"])
        shop.clock.advance(20)
        assert positions([rotated.same_browser(it) for it in crowd]) == drawn

    def test_without_a_lottery_they_keep_their_order(self, open_sale):
        shop = open_sale(lottery=False)
        crowd = shop.joined(10)
        self.open_paused(shop)
        assert positions(crowd) == list(range(1, 11))

    def test_members_are_drawn_from_the_front(self, open_sale):
        shop = open_sale(Members(is_member, others=0.1))
        crowd = shop.joined(60) + [joins(shop, member=1) for _ in range(5)]
        self.open_paused(shop)
        assert max(positions([*crowd, joins(shop, member=1)])[60:65]) < 30

    def test_after_closing_a_page_says_so_and_those_inside_finish(self, open_sale):
        shop = open_sale()
        shop.clock.advance(140)
        inside, waiter = shop.joined(2)
        shop.pass_time(12, staying=[inside, waiter])
        assert inside.post("/checkout/pay").status_code == 200
        assert waiter.poll()["status"] == "closed"
        assert '<section data-state="closed">' in shop.visitor().get(headers=HTML).text

    def test_the_time_can_be_moved_live_and_needs_a_zone(self, open_sale):
        shop = open_sale()
        visitor = shop.joined()
        assert shop.admin("PATCH", "settings", json={"opens_at": "2020-01-01T09:00"}).status_code == 422
        shop.admin("PATCH", "settings", json={"opens_at": "2020-01-01T09:00+09:00"})
        assert visitor.enters()
        with pytest.raises(ConfigError, match=r"^at=.*no time zone"):
            Opening(at=datetime(2027, 3, 1, 10))

    def test_a_large_early_crowd_makes_no_burst_of_polls(self):
        crowd, scenario = Crowd(visitors=5000, arrival=30, give_up=0), Scenario(opens_in=60, until=90)
        timeline = simulate(crowd, Settings(capacity=50), scenario=scenario).timeline
        before, after = ([it.polls_per_second for it in timeline[start : start + 25]] for start in (34, 59))
        assert max(after) < 1.2 * max(before)
        assert (timeline[58].active, timeline[75].active) == (0, 50)


class TestEvents:
    @pytest.fixture
    def open_events(self, open_shop):
        def event_of(parameters):
            return int(parameters["id"]) if re.fullmatch(r"0*[1-9]\d{0,3}", parameters["id"]) else None

        def open_events():
            room = Room("events", paths=["/events/{id}"], key=event_of, capacity=lambda key: 1 + int(key) % 2)
            return open_shop(rooms=[room], features=[Admin(token=TOKEN)])

        return open_events

    def test_each_key_has_one_line_with_its_own_capacity_and_settings(self, open_events):
        shop = open_events()
        assert [shop.visitor().enters(f"/events/{it}") for it in ("7", "007", "7/pay", "8", "8")] == [
            *(True, True, False),
            *(True, False),
        ]
        waiter = shop.visitor("events.8")
        assert waiter.get("/events/08").json()["room"] == "events.8"
        assert waiter.poll()["position"] == 2
        shop.admin("PATCH", "/api/rooms/events.8/settings", json={"capacity": 5})
        assert (waiter.enters("/events/8"), waiter.enters("/events/7")) == (True, False)
        shop.run(shop.room.close, "Sold out")
        assert shop.visitor().get("/events/9").json()["message"] == "Sold out"

    def test_an_unknown_key_makes_nothing(self, open_events, redis_server, where):
        shop = open_events()
        response = shop.visitor().get("/events/nope")
        assert (response.status_code, "set-cookie" in response.headers) == (200, False)
        for key in ("nope", "007", "a}b"):
            assert shop.visitor().post(f"/_waitroom/events.{key}/join").status_code == 404
        assert not shop.room.lines.made
        assert all(
            b"{events}:_" in key or key.count(b":") == 3
            for key in redis_server.do("KEYS", f"{where['namespace']}*")
        )

    def test_a_thousand_events_at_once(self, open_events, store, redis_server):
        shop = open_events()
        tourist = shop.visitor()
        assert all(tourist.enters(f"/events/{number}") for number in range(1, 1001))
        assert len(tourist.cookies) == 16
        status = shop.admin("GET").json()
        assert (len(status["lines"]), status["active"], status["capacity"]) == (1000, 1000, 1500)

        shop.clock.advance(400)
        shop.tick()
        assert shop.status().active == 0
        shop.clock.advance(60)
        before = redis_server.scripts_run()
        shop.tick()
        assert redis_server.scripts_run() - before < 30

    @on_redis
    def test_workers_share_the_lines(self, open_events):
        one, two = open_events(), open_events()
        holder, waiter = one.visitor("events.8"), one.visitor("events.8")
        assert (holder.enters("/events/8"), waiter.enters("/events/8")) == (True, False)
        one.tick()
        two.run(two.room.release, holder.get("/events/8").json()["id"])
        assert two.same_browser(waiter).poll()["status"] == "pass"


class TestInvitations:
    @pytest.fixture
    def open_sale(self, open_shop):
        def open_sale(*features, **options):
            invitations = Invitations(**options)
            shop = open_shop(features=[invitations, *features, Admin(token=TOKEN)])
            shop.link = invitations.link
            return shop

        return open_sale

    def test_the_invited_stand_first_and_never_break_the_cap(self, open_sale):
        shop = open_sale()
        holder, first, second = shop.joined(3)
        link, guest = shop.link(PAGE, uses=2), shop.visitor()
        for _ in range(3):
            preview = shop.visitor().get(link, HTML)
            assert (preview.status_code, "set-cookie" in preview.headers) == (200, False)
        for visitor in (guest, guest, holder, second):  # only the first and the last gain by it
            location = visitor.post(link, HTML).headers["location"]
            assert "token" not in location
            shop.clock.advance(0.1)
        assert positions([guest, second, first]) == [1, 2, 3]
        assert (shop.status().active, shop.status().waiting, panel(shop)["Used"]) == (1, 3, 2)
        assert "used up" in first.post(link, HTML).text
        holder.complete()
        assert guest.post(link, HTML).headers["location"] == "/checkout?show=1"

    def test_a_race_cannot_overspend_one(self, open_sale, store):
        shops = [open_sale() for _ in range(3 if store else 1)]
        link = shops[0].link(PAGE, uses=5)
        with ThreadPoolExecutor(12) as pool:
            answers = pool.map(
                lambda n: shops[n % len(shops)].client.post(link, headers={"cookie": ""}), range(36)
            )
            assert sorted(it.status_code for it in answers) == [200] * 5 + [410] * 31

    def test_a_double_click_and_a_closed_room_spend_nothing(self, open_sale):
        shop = open_sale()
        page = shop.visitor().get(shop.link(PAGE), HTML).text
        action = re.search(r'action="(.*?)"', page)[1].replace("&amp;", "&")
        shop.run(shop.room.close)
        assert "was not used" in shop.visitor().post(action, HTML).text
        shop.run(shop.room.resume)
        assert [shop.visitor().post(action).json()["status"] for _ in range(2)] == ["pass", "pass"]
        assert shop.status().totals.joined == 1

    def test_a_bad_one_says_why(self, open_sale):
        shop = open_sale()
        link = shop.link(PAGE, expires_in=60)
        assert shop.visitor().post(link[:-3]).json()["detail"] == "invitation_invalid"
        assert shop.visitor().post(link, {"origin": "https://other.example"}).status_code == 403
        shop.clock.advance(60)
        assert shop.visitor().post(link).json()["detail"] == "invitation_expired"

    def test_where_they_are_required_nobody_else_joins(self, open_sale):
        shop = open_sale(ProofOfWork(difficulty=1), required=True)
        assert solved(shop.visitor()).json()["detail"] == "invitation_required"
        guest = shop.visitor()
        guest.post(shop.link(PAGE))
        assert guest.enters()

    def test_they_are_minted_by_the_api_and_the_command_too(self, open_sale, where):
        shop = open_sale(required=True)
        by_api = shop.admin("POST", "invitations", data={"url": "", "uses": "2", "expires_in": "1h"})
        printed = succeeds(
            "invite", PAGE, "--count=2", "--namespace", where["namespace"], WAITROOM_SECRET=SECRET
        )
        links = [by_api.json()["link"], *printed.split()]
        assert [shop.visitor().post(it).json()["status"] for it in links] == ["pass", "wait", "wait"]
        assert "uses=0" in shop.admin("POST", "invitations", json={"uses": 0}).json()["error"]
        assert "WAITROOM_SECRET" in fails("invite", PAGE)


class TestMembers:
    def test_they_go_ahead_and_leave_the_others_their_share(self, open_shop, store):
        shops = [open_shop(features=[Members(is_member)]) for _ in range(2 if store else 1)]
        shops[0].joined()
        others = []
        for _ in range(5):
            shops[0].clock.advance(0.01)
            others.append(shops[0].joined())
        members = [joins(shops[number % len(shops)], member=1) for number in range(22)]
        assert positions(others) == [3, 7, 11, 15, 19]
        assert positions(members) == sorted(positions(members))

    def test_a_stream_of_members_starves_nobody(self, open_shop):
        shop = open_shop(features=[Members(is_member)])
        holder, *line = shop.joined(11)
        admitted = []
        for _ in range(20):
            shop.clock.advance(0.1)
            line += [joins(shop, member=1) for _ in range(2)]
            holder.complete()
            holder = next(it for it in line if it.poll()["status"] == "pass")
            line.remove(holder)
            admitted.append("member" in holder.cookies)
        assert 4 <= admitted.count(False) <= 6

    def test_the_simulator_shows_what_they_gain(self):
        options = ("--visitors=400", "--capacity=20", "--members=0.2", "--json")
        report = json.loads(succeeds("simulate", *options))
        assert report["members_wait"]["median"] < report["wait"]["median"] / 3


class TestAccounts:
    @pytest.fixture
    def open_sale(self, where, stack):
        """The accounts are in our sessions."""

        async def log_in(request):
            request.session["user"] = request.query_params["as"]
            return Response()

        def open_sale(*features, **options):
            feature = OnePerAccount(lambda connection: connection.session.get("user"), **options)
            room = WaitingRoomMiddleware(
                build_app(Route("/login", log_in)),
                paths=["/checkout"],
                capacity=2,
                features=[feature, *features],
                **where,
            )
            sessions = {name: where[name] for name in ("store", "namespace", "clock")}
            app = SessionMiddleware(room, secret_key=SECRET, **sessions)
            return Shop(room, stack.enter_context(TestClient(app)))

        return open_sale

    def device(self, shop, account):
        visitor = shop.visitor()
        visitor.get(f"/login?as={account}")
        return visitor

    def test_a_second_device_takes_over_the_place_and_then_the_pass(self, open_sale, store):
        shop = open_sale()
        other = open_sale() if store else shop
        holders, laptop, phone = shop.joined(2), self.device(shop, "a"), self.device(other, "a")
        laptop.join()
        behind = shop.joined()
        assert phone.join()["position"] == 1
        assert (laptop.poll()["status"], behind.poll()["position"]) == ("none", 2)
        holders[0].complete()
        assert phone.enters()
        shop.pass_time(9, staying=[phone, holders[1], behind])
        assert laptop.join()["expires_in"] == 291
        assert (phone.poll()["status"], shop.status().active, behind.poll()["position"]) == ("none", 2, 1)

    def test_devices_that_race_get_one_place(self, open_sale):
        shop = open_sale()
        shop.joined(2)
        cookies = [self.device(shop, "a").cookie_header for _ in range(6)]
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda it: shop.client.post("/_waitroom/default/join", headers=it), cookies))
        assert shop.status().waiting == 1

    def test_logging_in_after_joining_gains_no_second_slot(self, open_sale):
        shop = open_sale()
        first, second = shop.joined(2)
        for visitor in (first, second):
            visitor.get("/login?as=a")
            assert visitor.enters()
        assert (first.poll()["status"], shop.status().active) == ("none", 1)

    def test_a_login_can_be_required(self, open_sale):
        shop = open_sale(login_url="/login?a=1&b=2")
        assert shop.visitor().join()["detail"] == "login_required"
        assert 'href="/login?a=1&amp;b=2">Log in' in shop.visitor().get(headers=HTML).text
        assert self.device(shop, "a").enters()

    def test_a_takeover_keeps_the_draw(self, open_sale, clock):
        shop = open_sale(Opening(at=clock.time() + 5))
        crowd = [self.device(shop, number) for number in range(12)]
        for visitor in crowd:
            visitor.join()
        shop.run(shop.room.pause)
        clock.advance(5)
        drawn, phones = positions(crowd), [self.device(shop, number) for number in range(12)]
        assert [phone.join()["position"] for phone in phones] == drawn

    def test_with_djangos_login(self, store, tmp_path, where):
        arguments = [
            sys.executable,
            "-m",
            "tests.support.django_accounts",
            store or "",
            where["namespace"],
            tmp_path,
        ]
        result = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, timeout=60)
        assert result.stdout.split() == ["closed", "pass", "pass", "none", "wait"], result.stderr


def solve(answer, wrongly=False):
    def is_solution(text):
        return f"{int.from_bytes(hashlib.sha256(text.encode()).digest()):0256b}".startswith(
            "0" * answer["difficulty"]
        )

    texts = (f"{answer['challenge']}:{number}" for number in itertools.count())
    return next(text for text in texts if is_solution(text) != wrongly)


def solved(visitor, solution=None):
    return visitor.post("/_waitroom/default/join", {"waitroom-solution": solution or solve(visitor.join())})


class TestAgainstBots:
    def test_tickets_are_limited_by_address_and_ipv6_by_its_network(self, open_shop):
        shop = open_shop(features=[AddressLimit(tickets=2, per=60), Admin(token=TOKEN)])

        def come_from(address):
            visitor = Visitor(TestClient(shop.middleware, client=(address, 1)))
            visitor.client.portal = shop.client.portal
            return visitor, visitor.post("/_waitroom/default/join", {"x-forwarded-for": address[::-1]}).json()

        addresses = ["192.0.2.1"] * 3 + [
            "::ffff:192.0.2.1",
            "2001:db8::1",
            "2001:db8::2",
            "2001:db8::3",
            "2001:db8:1::",
        ]
        found = [come_from(it) for it in addresses]
        assert ["ticket" in answer for _, answer in found] == [1, 1, 0, 0, 1, 1, 0, 1]
        assert (found[2][1]["status"], found[2][1]["detail"]) == ("full", "too_many_tickets")
        assert found[1][0].join()["status"] == "wait"
        assert panel(shop)["Refused"] == 3
        shop.clock.advance(60)
        assert "ticket" in come_from("192.0.2.1")[1]

    def test_one_pass_cannot_carry_a_crowd(self, open_shop, store, clock):
        clock.advance(10 - clock.time() % 10)
        shops = [
            open_shop(capacity=2, features=[PassLimit(requests=20, per=10)]) for _ in range(3 if store else 1)
        ]
        shared, honest = shops[0].joined(2)
        served = 0
        for _ in range(20):
            for shop in shops:
                served += sum(shop.same_browser(shared).enters() for _ in range(2))
                shop.tick()
        assert 20 <= served <= 20 + 2 * (len(shops) - 1)
        refusal = shared.get()
        assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "10")
        assert honest.enters()
        clock.advance(10)
        assert shared.enters()

    def test_a_proof_of_work_buys_one_ticket(self, open_shop, store):
        shops = [open_shop(features=[ProofOfWork(difficulty=8)]) for _ in range(2 if store else 1)]
        shop, visitor = shops[0], shops[0].visitor()
        refusal = visitor.get()
        assert (refusal.json()["status"], visitor.cookies, shop.status().totals.joined) == (
            "challenge",
            {},
            0,
        )
        solution, late = solve(refusal.json()), solve(visitor.join())
        forged = solve({"challenge": "a.9999999999.x", "difficulty": 8})
        for bad in (solve(refusal.json(), wrongly=True), forged, "x" * 5000):
            assert solved(visitor, bad).json()["status"] == "challenge"
        assert solved(visitor, solution).json()["status"] == "pass"
        assert solved(shops[-1].visitor(), solution).json()["status"] == "challenge"
        assert visitor.enters()
        shop.clock.advance(300)
        assert solved(shop.visitor(), late).json()["status"] == "challenge"
