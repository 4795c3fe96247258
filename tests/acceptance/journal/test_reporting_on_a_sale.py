import contextlib
import csv
import io
import json
import re

import pytest
import uvicorn

from tests.conftest import on_embedded, on_redis
from tests.support.command import fails, succeeds
from tests.support.processes import eventually, free_port
from tests.support.sale import PAGE, is_member, joins
from tests.support.shop import HTML, READ_TOKEN, TOKEN
from waitroom_mw.admin import Admin
from waitroom_mw.journal import Journal
from waitroom_mw.sale import Invitations, Members, Opening, Stock


@pytest.fixture
def open_sale(open_shop):
    def open_sale(*features, journal=None, **options):
        admin = Admin(token=TOKEN, read_token=READ_TOKEN)
        return open_shop(features=[*features, journal or Journal(), admin], **options)

    return open_sale


@contextlib.contextmanager
def serving(shop):
    """Puts the worker on a real server, on the event loop that it has."""
    port = free_port()
    server = uvicorn.Server(
        uvicorn.Config(shop.middleware, port=port, lifespan="off", ws="none", log_config=None)
    )
    served = shop.client.portal.start_task_soon(server.serve)
    try:
        eventually(lambda: server.started)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True
        served.result()


def totals(shop):
    return shop.admin("GET", "report.json").json()


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def story(shop, visitor):
    return " ".join(shop.admin("GET", f"visits/{visitor.first['reference']}/story").json()["story"])


def test_a_fair_sale_with_every_feature_has_nothing_unexplained(open_sale, clock):
    invitations = Invitations()
    shop = open_sale(
        Opening(at=clock.time() + 2), invitations, Members(is_member), Stock(40, counted_by="completion")
    )
    drawn = shop.joined(10)
    clock.advance(2)
    absent, moved, *others = shop.joined(35)
    crowd = [*drawn, moved, *others, *(joins(shop, member="yes") for _ in range(3))]
    (guest := shop.visitor()).post(invitations.link(PAGE), HTML)
    shop.admin("POST", f"visits/{moved.first['reference']}/front")
    shop.admin("POST", "pause")
    shop.pass_time(30, crowd, step=30)  # the guest lapses, and all but one of the others come back
    shop.admin("POST", "resume")
    assert guest.poll()["status"] == "pass"
    crowd = [guest, *sorted(crowd, key=lambda visitor: visitor.poll()["position"])]
    for slots in [1] * 16 + [4] * 24:
        shop.run(shop.room.set, capacity=slots)
        clock.advance(0.01)
        buyer = next(visitor for visitor in crowd[:slots][::-1] if visitor.poll()["status"] == "pass")
        buyer.complete()
        crowd.remove(buyer)
    shop.joined()

    report, status = totals(shop), shop.status()
    audit, funnel = report["audit"], report["funnel"]
    assert (report["complete"], audit["unexplained"], audit["overtaken_for_last_units"]) == (True, 0, 0)
    seen = {reason for reason, count in audit["explained"].items() if count}
    assert seen == {"invitation", "draw", "membership", "regained", "several_slots", "away", "moved"}
    assert (funnel["joined"], funnel["admitted"]) == (status.totals.joined, status.totals.admitted)
    assert (funnel["completed"], funnel["units"], report["turned_away"]) == (40, 40, {"sold_out": 1})
    assert "while you were away" in story(shop, absent)
    assert "1 had an invitation" in (told := story(shop, others[5]))
    assert set(re.findall(r"\w{4}-\w{4}|[0-9a-f]{22}", told)) == {others[5].first["reference"]}
    assert "drawn by lot" in story(shop, drawn[0])

    visits = rows(shop.admin("GET", "visits.csv").text)
    assert (len(visits), sum(int(visit["units"]) for visit in visits)) == (49, 40)
    assert {visit["priority"] for visit in visits} == {"", "draw", "membership", "invitation", "moved"}


@on_embedded
def test_an_unfair_admission_for_the_last_unit_is_found(open_sale, monkeypatch):
    shop = open_sale(Stock(2, counted_by="completion"))
    holder, first, second = shop.joined(3)
    holder.complete()
    with monkeypatch.context() as fault:  # the line loses count of who stands ahead
        fault.setattr("waitroom_mw.queue.zset.ZSet.rank", lambda *_: 0)
        assert second.poll()["status"] == "pass"
    second.complete()
    audit = totals(shop)["audit"]
    assert (audit["unexplained"], audit["overtaken_for_last_units"]) == (1, 1)
    page = shop.admin("GET", "report.html").text
    assert f"{second.first['reference']} was admitted from position 2 while 1 slot was free" in page
    assert "1 got in for a reason that our records do not explain" in story(shop, first)


@on_embedded
def test_the_verdict_owns_up_to_a_move_for_the_last_unit(open_sale):
    shop = open_sale(Stock(2, counted_by="completion"))
    holder, _, moved = shop.joined(3)
    for _ in range(2):
        shop.run(shop.room.move_to_front, moved.first["reference"])
    holder.complete()
    assert moved.poll()["status"] == "pass"
    moved.complete()
    report = totals(shop)
    assert report["audit"]["put_ahead_for_last_units"] == 1
    assert "1 buyer of the last units was put ahead by" in report["verdict"]
    assert "Nobody else overtook" in report["verdict"]
    assert story(shop, moved).count("to the front") == 1


def test_a_journal_that_dropped_entries_is_never_called_complete(open_sale):
    shop = open_sale(journal=Journal(keep=60))
    shop.joined().complete()
    shop.tick()
    shop.pass_time(4000, step=4000)
    shop.tick()
    shop.joined().complete()
    report = totals(shop)
    assert (report["complete"], report["dropped"], report["funnel"]["joined"]) == (False, 3, 1)
    assert "incomplete: 3 entries were dropped" in shop.admin("GET", "report.html").text


@on_embedded
def test_the_files_are_behind_the_tokens_and_keep_text_as_text(open_sale, monkeypatch):
    monkeypatch.setattr("waitroom_mw.room.line.line.new_id", lambda: "0" * 12 + "0b843214c7")
    shop = open_sale(paths=["/events/{key}"], key=lambda parameters: parameters["key"])
    assert "nothing is recorded" in shop.admin("GET", "visits.csv").json()["error"]
    shop.visitor().get("/events/-1")
    shop.admin("POST", "announce", json={"message": "<b>Soon"})
    assert shop.admin("GET", "visits.csv", token="wrong").status_code == 401
    (visit,) = rows(shop.admin("GET", "visits.csv", token=READ_TOKEN).text)
    assert (visit["reference"], visit["key"], visit["outcome"]) == ("'1E23-4567", "'-1", "inside")
    assert "&lt;b&gt;Soon" in shop.admin("GET", "report.html").text
    assert "default/report.html" in shop.admin("GET", "/", token=READ_TOKEN).text


@on_redis
def test_the_command_says_the_same_over_redis_and_over_http(open_sale, where, tmp_path, clock):
    shop = open_sale()
    buyer, caller = shop.joined(2)
    shop.pass_time(6, [buyer, caller])
    buyer.complete()
    caller.poll()
    with serving(shop) as url:
        on_store = ["--store", where["store"], "--namespace", where["namespace"]]
        over_http = ["--url", url, "--token", READ_TOKEN]
        for flags in ([], ["--csv"], ["--json"]):
            assert succeeds("report", *flags, *over_http) == succeeds("report", *flags, *on_store)
        for target in (on_store, over_http):
            told = succeeds("visit", caller.first["reference"].lower(), *target)
            assert "You waited 6 s.\nNobody who came after you got in ahead of you." in told
            assert "no visit is known" in fails("visit", "0000-0000", *target)
        succeeds("report", "--json", "-o", file := tmp_path / "totals.json", *over_http)
        assert "refused the token" in fails("report", "-o", file, "--url", url, "--token", "wrong")
    report = json.loads(file.read_text())
    assert (report["waits"]["p100"], report["journeys"]["p50"]) == (6, 6)
    assert "not both" in fails("report", "--csv", "--json", *on_store)


def test_those_who_went_after_a_sell_out_did_not_give_up(open_sale, clock):
    shop = open_sale(Stock(1, counted_by="completion"), retention=60)
    buyer, early, silent, leaving = shop.joined(4)
    shop.pass_time(30, [buyer, silent, leaving], step=2)
    buyer.complete()
    sold_at = clock.time()
    shop.pass_time(2, [silent, leaving], step=1)
    shop.tick()
    leaving.post("/_waitroom/default/leave")
    shop.pass_time(200, step=20)
    assert shop.status().away == 0

    report = totals(shop)
    assert (report["funnel"]["sold_out"], report["funnel"]["expired"], report["turned_away"]) == (2, 1, {})
    assert [it["at"] for it in report["sell_outs"]] == [pytest.approx(sold_at, abs=0.01)]
    assert "Sold out at" in shop.admin("GET", "report.html").text
    assert re.search("you joined.*everything was sold out.*your place expired", story(shop, silent))
    assert "sold out" not in story(shop, buyer)
    table = {it["reference"][1:]: it for it in rows(shop.admin("GET", "visits.csv").text)}
    assert [table[it.first["reference"]]["outcome"] for it in (early, silent)] == ["expired", "sold_out"]
    assert table[buyer.first["reference"]]["journey"].isdigit()  # a point means thousands in some locales

    shop.run(shop.room.set, stock=2)
    shop.joined()
    assert totals(shop)["sell_outs"][0]["until"] == pytest.approx(clock.time(), abs=0.01)
    assert "sold out" not in story(shop, shop.joined())
