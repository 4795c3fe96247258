from unittest.mock import ANY

import pytest

from tests.conftest import on_embedded
from tests.support.shop import HTML


def test_an_empty_room_shows_no_wait_page(open_shop):
    shop = open_shop(capacity=2)
    assert [shop.visitor().enters() for _ in range(3)] == [True, True, False]


@on_embedded  # the twin machines are compared on every TTL
def test_polls_are_quick_at_the_front_and_slow_at_the_back(open_shop):
    shop = open_shop()
    shop.joined()
    line = shop.joined(500)
    answers = [visitor.poll() for visitor in line]
    assert [answer["position"] for answer in answers] == list(range(1, 501))
    assert 1 <= answers[0]["ttl"] <= 2
    assert 9 <= answers[-1]["ttl"] <= 10
    assert len({answer["ttl"] for answer in answers[-30:]}) > 3, "jitter"

    ttls = [answers[299]["ttl"]]
    for leavers in (line[:100], line[100:200], line[200:299]):
        for visitor in leavers:
            visitor.leave()
        ttls.append(line[299].poll()["ttl"])
    assert ttls == sorted(set(ttls), reverse=True)
    assert ttls[-1] == 1


def test_a_newcomer_never_takes_a_waiters_slot(open_shop):
    shop = open_shop(capacity=2)
    a, b, c = shop.joined(3)
    a.complete()
    assert shop.joined().first["position"] == 2
    b.complete()
    assert not shop.visitor().enters()
    assert c.enters()


def test_many_slots_fill_at_once(open_shop):
    shop = open_shop(capacity=5)
    inside, line = shop.joined(5), shop.joined(6)
    for visitor in inside:
        visitor.complete()
    assert [visitor.poll()["status"] for visitor in reversed(line)] == ["wait"] + ["pass"] * 5


def test_a_closed_tab_blocks_nobody_and_keeps_its_order(open_shop):
    shop = open_shop()
    a, b, c, d = shop.joined(4)
    a.complete()
    shop.pass_time(3.9, [d, c])
    assert c.poll()["position"] == 2
    shop.clock.advance(0.1)
    assert c.poll()["status"] == "pass"
    assert (b.poll()["position"], d.poll()["position"]) == (1, 2)


@pytest.mark.parametrize(("gone_for", "position", "reason"), [(270, 47, None), (310, 50, "expired")])
def test_number_47_closes_the_browser(open_shop, gone_for, position, reason):
    shop = open_shop(retention=300, poll_interval=(30, 30))
    shop.visitor().get("/checkout/hold?seconds=600")
    line = shop.joined(50)
    absent = line.pop(46)
    shop.pass_time(gone_for, line, step=30)
    assert line[-1].poll()["position"] == line[-1].poll()["waiting"] == 49

    answer = absent.get().json()
    assert (answer["position"], answer["waiting"], answer.get("reason")) == (position, 50, reason)


def test_the_page_says_why_a_visitor_starts_again(open_shop):
    shop = open_shop(retention=60)
    shop.visitor().get("/checkout/hold?seconds=600")
    late = shop.joined()
    shop.clock.advance(61)
    assert late.poll() == {"status": "none", "room": "default", "reason": "expired", "reference": ANY}
    assert 'role="alert">Your earlier place expired' in late.get(headers=HTML).text


@pytest.mark.parametrize(("locked_for", "status"), [(120, "wait"), (1799, "wait"), (1801, "none")])
def test_by_default_a_locked_phone_keeps_its_place_for_half_an_hour(open_shop, locked_for, status):
    shop = open_shop()
    _, phone = shop.joined(2)
    shop.run(shop.room.pause)
    shop.clock.advance(locked_for)
    later = shop.joined()
    assert phone.poll()["status"] == status
    assert later.poll()["position"] == (2 if status == "wait" else 1)


def test_with_retention_off_a_place_lasts_until_it_is_away(open_shop):
    shop = open_shop(retention=0)
    _, waiter = shop.joined(2)
    shop.clock.advance(3.9)
    assert waiter.poll()["status"] == "wait"
    shop.clock.advance(4)
    assert waiter.poll()["status"] == "none"


def test_in_a_full_line_those_who_are_away_make_way(open_shop):
    shop = open_shop(max_waiting=2)
    _, absent, present = shop.joined(3)
    refused = shop.visitor().get()
    assert (refused.status_code, refused.json()["status"]) == (429, "full")
    assert "set-cookie" not in refused.headers
    shop.pass_time(6, [present])
    assert shop.joined().first["position"] == 2
    assert absent.poll()["status"] == "none"


def test_admissions_are_spread_at_the_rate(open_shop):
    shop = open_shop(capacity=100, admit_per_minute=30)
    line = shop.joined(20)
    assert shop.status().active == 4
    assert line[-1].poll()["eta"] == 32
    shop.pass_time(10, line, step=1)
    assert [visitor.poll()["status"] for visitor in line] == ["pass"] * 9 + ["wait"] * 11


def test_the_estimate_is_unknown_until_it_is_measured(open_shop):
    shop = open_shop()
    line = shop.joined(40)
    assert line[-1].first["eta"] is None
    for _ in range(20):
        shop.pass_time(3, line)
        line.pop(0).complete()
        line[0].poll()
    answer = line[-1].poll()
    assert answer["eta"] == pytest.approx(3 * answer["position"], rel=0.05)


def test_leaving_ends_the_ticket(open_shop):
    shop = open_shop()
    _, leaver, behind = shop.joined(3)
    assert (
        leaver.leave()
        == leaver.poll()
        == {"status": "none", "room": "default", "reason": "left", "reference": ANY}
    )
    assert behind.poll()["position"] == 1
    assert leaver.join()["position"] == 2


def test_after_a_reset_old_tickets_gain_nothing(open_shop):
    shop = open_shop()
    holder, waiter = shop.joined(2)
    shop.run(shop.room.reset)
    assert holder.poll()["reason"] == waiter.poll()["reason"] == "reset"
    assert shop.visitor().enters()
    assert not holder.enters()
