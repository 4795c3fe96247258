"""A sale is a fact under its visit's id: only the shop reports it, and it counts exactly once."""

import asyncio

import httpx2
import pytest
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse
from starlette.routing import Route

from tests.conftest import on_redis
from tests.support.processes import RedisServer, eventually
from tests.support.shop import build_app
from waitroom_mw import ConfigError, Room, get_visit
from waitroom_mw.queue import client as line_client
from waitroom_mw.sale import Opening, Stock

pytestmark = pytest.mark.usefixtures("no_background_work")

FROM_THE_BANK = {"sec-fetch-site": "cross-site", "origin": "https://bank.example"}


class Till:
    """A shop whose payments can be kept waiting."""

    def __init__(self):
        self.orders, self.paying, self.stalled = [], 0, False

    async def pay(self, request):
        self.paying += 1
        await asyncio.sleep(0.01)
        while self.stalled:  # noqa: ASYNC110  the test clears it from another thread
            await asyncio.sleep(0.005)
        visit = get_visit(request)
        self.orders.append(visit.id)
        if "quietly" not in request.query_params:
            visit.complete()
        if "hang" in request.query_params:
            await asyncio.Event().wait()
        return RedirectResponse("/checkout/thanks", 303)

    def app(self):
        return build_app(
            Route("/{path:path}/buy", self.pay, methods=["GET", "POST"]),
            Route("/checkout/thanks", lambda request: HTMLResponse("Thanks")),
            Route("/checkout/id", lambda request: JSONResponse(get_visit(request).id)),
        )


@pytest.fixture
def till():
    return Till()


@pytest.fixture
def open_sale(open_shop, till):
    def open_sale(stock, *features, **options):
        options = options if "rooms" in options else {"capacity": 10, **options}
        return open_shop(till.app(), features=[stock, *features], **options)

    return open_sale


def send_soon(shop, visitor, path="/checkout/buy", headers=None):
    async def post():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(shop.middleware)) as client:
            return await client.post(f"http://testserver{path}", headers=headers or visitor.cookie_header)

    return shop.client.portal.start_task_soon(post)


# Only a sale


def test_nothing_that_a_visitor_sends_takes_a_unit(open_sale):
    shop = open_sale(Stock(3, counted_by="shop"), complete_on=["/checkout/thanks", "/declined"])
    for _ in range(3):
        assert shop.joined().complete()["reason"] == "completed"
        assert shop.visitor().enters("/checkout/thanks")
        assert shop.joined().enters("/declined")
    assert (shop.status().taken, shop.status().active) == (0, 0)


def test_a_fixed_stock_with_complete_on_must_choose(open_sale):
    with pytest.raises(ConfigError, match=r'counted_by="shop".*"completion"'):
        open_sale(Stock(3), complete_on=["/checkout/thanks"])
    with pytest.raises(ConfigError, match="counted_by"):
        Stock(3, counted_by="me")


@pytest.mark.parametrize("receipt", ["/checkout/thanks", "/thanks"])
def test_by_completion_only_those_who_were_inside_take_one(open_sale, receipt):
    shop = open_sale(Stock(9, counted_by="completion"), complete_on=[receipt], capacity=1)
    assert shop.visitor().enters(receipt)
    buyer, waiter = shop.joined(2)
    waiter.get(receipt)
    assert all(buyer.enters(receipt) for _ in range(2))
    assert shop.status().taken == 1
    assert waiter.enters()
    waiter.complete()
    assert shop.status().taken == 2


@pytest.mark.parametrize("counted_by", ["shop", "completion"])
def test_a_visit_that_begins_at_the_receipt_takes_none_even_after_a_wait(open_sale, counted_by):
    shop = open_sale(Stock(9, counted_by=counted_by), complete_on=["/checkout/buy"], capacity=1)
    holder, reader = shop.joined(), shop.visitor()
    assert reader.get("/checkout/buy").status_code == 429
    holder.leave()
    assert reader.get("/checkout/buy").status_code == 303
    assert (shop.status().taken, shop.status().active) == (0, 0)


def test_a_handler_on_an_open_path_sells_nothing_to_a_waiter(open_sale):
    shop = open_sale(Stock(9, counted_by="shop"), complete_on=["/open/buy"], capacity=1)
    _, waiter = shop.joined(2)
    waiter.post("/open/buy")
    assert (shop.status().taken, waiter.poll()["position"]) == (0, 1)


# Every sale


@pytest.mark.parametrize("late", [360, 100_000])
def test_a_webhook_counts_once_however_late(open_sale, late):
    shop = open_sale(Stock(5))
    buyer = shop.joined()
    id = buyer.get("/checkout/hold?seconds=600").json()["id"]
    buyer.get(headers={"sec-fetch-site": "cross-site"})
    for _ in range(2):
        shop.clock.advance(late)
        shop.run(shop.room.release, id, units=2)
        assert shop.status().taken == 2


def test_a_webhook_counts_after_the_receipt_has_completed_the_visit(open_sale):
    shop = open_sale(Stock(5, counted_by="shop"), complete_on=["/checkout/thanks"])
    buyer = shop.joined()
    id = buyer.get("/checkout/id").json()
    buyer.get("/checkout/thanks")
    shop.run(shop.room.release, id)
    assert shop.status().taken == 1


@pytest.mark.parametrize("then", ["lapses", "leaves"])
def test_the_unit_of_a_hold_is_kept_until_its_first_end_and_the_slot_is_not(open_sale, then):
    shop = open_sale(Stock(2), capacity=1)
    payer, second, third = shop.joined(3)
    payer.get("/checkout/hold?seconds=600")
    payer.leave() if then == "leaves" else payer.get(headers={"sec-fetch-site": "cross-site"})
    shop.pass_time(60, staying=[second, third])
    assert second.post("/checkout/buy").status_code == 303
    shop.pass_time(537, staying=[third])
    assert third.poll()["status"] == "wait"
    shop.pass_time(3)
    assert third.poll()["status"] == "pass"


def test_a_hold_that_is_shorter_than_the_idle_timeout_keeps_its_unit_too(open_sale):
    shop = open_sale(Stock(1), heartbeat=None, idle_timeout=900, max_stay=1800)
    payer, waiter = shop.joined(2)
    payer.get("/checkout/hold?seconds=600")
    payer.leave()
    assert waiter.poll()["status"] == "wait"


def test_the_payer_regains_their_own_unit_and_the_shop_can_give_it_up(open_sale):
    shop = open_sale(Stock(1))
    payer, waiter = shop.joined(2)
    id = payer.get("/checkout/hold?seconds=600").json()["id"]
    payer.get(headers={"sec-fetch-site": "cross-site"})
    shop.pass_time(30, staying=[waiter])
    assert payer.enters()
    shop.pass_time(30, staying=[waiter])
    assert waiter.poll()["status"] == "wait"
    shop.run(shop.room.release, id, units=0)
    assert (waiter.poll()["status"], shop.status().taken) == ("pass", 0)


@pytest.mark.parametrize("path", ["/checkout/buy", "/checkout/buy?quietly"])
def test_a_payment_in_the_app_outlasts_max_stay(open_sale, till, path):
    shop = open_sale(Stock(1, counted_by="completion"), complete_on=["/checkout/thanks"])
    buyer, waiter = shop.joined(2)
    shop.pass_time(296, staying=[buyer, waiter], step=2)
    till.stalled = True
    payment = send_soon(shop, buyer, path)
    eventually(lambda: till.paying)
    shop.pass_time(28, staying=[waiter], step=2)
    assert waiter.poll()["status"] == "wait"
    till.stalled = False
    assert (payment.result().status_code, buyer.enters("/checkout/thanks")) == (303, True)
    assert (shop.status().taken, waiter.poll()["status"]) == (1, "closed")


def test_writes_one_after_another_do_not_prolong_a_stay_for_ever(open_shop, till):
    shop = open_shop(till.app(), max_stay=60)
    holder = shop.joined()
    till.stalled, writes = True, []
    shop.pass_time(58, staying=[holder], step=2)
    while not (writes and writes[-1].done()):
        assert len(writes) < 20
        passes, older = shop.room.line.client.passes, till.paying
        writes.append(send_soon(shop, holder, "/checkout/buy?quietly"))
        eventually(lambda: till.paying > older or writes[-1].done())  # noqa: B023
        if len(writes) > 1 and not writes[-1].done():
            writes[-2].cancel()
            eventually(lambda: len(passes.engaged) == 1)  # noqa: B023
        shop.pass_time(4)
        shop.status()
    till.stalled = False
    assert writes[-1].result().status_code == 429


def test_purchases_under_bypass_count(open_sale, till):
    shop = open_sale(Stock(5), bypass=lambda request: True)
    staff = shop.visitor()
    for _ in range(2):
        staff.post("/checkout/buy")
    staff.post("/checkout/buy?quietly")
    for id in till.orders:
        shop.run(shop.room.release, id)
    assert shop.status().taken == 3


def test_a_sale_counts_though_the_server_cancels_its_handler(open_sale, till):
    shop = open_sale(Stock(5))
    payment = send_soon(shop, shop.joined(), "/checkout/buy?hang")
    eventually(lambda: till.orders)
    payment.cancel()
    eventually(lambda: shop.status().taken == 1)


def test_one_cookie_on_many_clients_buys_once(open_sale, till, store):
    workers = [open_sale(Stock(3)) for _ in range(3 if store else 1)]
    buyer = workers[0].joined()
    assert all(it.same_browser(buyer).enters() for it in workers)
    payments = [send_soon(workers[number % len(workers)], buyer) for number in range(30)]
    assert sorted(it.result().status_code for it in payments) == [303] + [429] * 29
    assert (len(till.orders), workers[0].status().taken) == (1, 1)


def test_leaving_during_a_payment_does_not_offer_its_unit_again(open_sale, till):
    shop = open_sale(Stock(1))
    buyer, waiter = shop.joined(2)
    till.stalled = True
    payment = send_soon(shop, buyer)
    eventually(lambda: till.paying)
    leaving = send_soon(shop, buyer, "/_waitroom/default/leave")
    assert [waiter.poll()["status"] for _ in range(20)] == ["wait"] * 20
    till.stalled = False
    assert (payment.result().status_code, leaving.result().json()["reason"]) == (303, "completed")


def test_a_sleeper_has_a_unit_kept_until_their_poll_is_overdue_and_no_longer(open_sale, clock):
    shop = open_sale(Stock(10), Opening(at=clock.time() + 5, lottery=False), max_polls=1)
    crowd = shop.joined(200)
    ttl = max(it.poll()["ttl"] for it in crowd)
    asking = shop.joined()
    shop.pass_time(60, staying=[asking], step=1)
    assert (asking.poll()["status"], shop.status().active) == ("wait", 0)
    shop.pass_time(ttl - 50, staying=[asking], step=5)
    assert asking.poll()["status"] == "pass"
    assert crowd[0].poll()["status"] == "pass"


# The way back from the bank


@pytest.mark.parametrize("webhook_first", [False, True])
def test_a_banks_post_passes_on_the_holds_cookie_alone(open_sale, webhook_first):
    shop = open_sale(Stock(5), capacity=1)
    buyer, _ = shop.joined(2)
    held = buyer.get("/checkout/hold?seconds=600")
    (cookie,) = (it for it in held.headers.get_list("set-cookie") if "_hold=" in it)
    assert "Max-Age=600; Path=/; HttpOnly; SameSite=None; Secure" in cookie
    only_that = {"cookie": cookie.partition(";")[0]}
    assert shop.visitor().get(headers=only_that).status_code == 429
    assert shop.visitor().post("/_waitroom/default/leave", only_that).json()["status"] == "none"
    if webhook_first:
        shop.run(shop.room.release, held.json()["id"])

    back = shop.visitor().post("/checkout/buy", FROM_THE_BANK | only_that)
    assert (back.status_code, {"set-cookie", "waitroom-ticket"} & {*back.headers}) == (303, set())
    assert shop.visitor().post("/checkout/buy", FROM_THE_BANK | only_that).status_code == 429
    assert (shop.status().taken, buyer.enters("/checkout/thanks")) == (1, True)


@pytest.mark.parametrize("other_room", [False, True])
def test_a_banks_post_to_an_open_receipt_completes_the_visit_of_its_hold(open_sale, other_room):
    names = ["other"] * other_room + ["default"]
    paths = {"other": ["/other"], "default": ["/checkout"]}
    rooms = [Room(name, paths=paths[name], capacity=1, complete_on=["/thanks"]) for name in names]
    shop = open_sale(Stock(5, counted_by="completion"), rooms=rooms)
    buyer = shop.visitor("default")
    buyer.join()
    buyer.get("/checkout/hold?seconds=600")
    headers = FROM_THE_BANK | {"cookie": f"waitroom_default_hold={buyer.cookies['waitroom_default_hold']}"}
    for _ in range(2):
        back = shop.visitor().post("/thanks", headers)
        assert (back.status_code, "set-cookie" in back.headers) == (200, False)
    assert buyer.poll()["reason"] == "completed"
    assert shop.run(rooms[-1].status).taken == 1


def test_a_holds_cookie_ends_with_the_hold(open_shop):
    shop = open_shop()
    buyer = shop.joined()
    buyer.get("/checkout/hold?seconds=30")
    shop.pass_time(33, staying=[buyer])
    headers = FROM_THE_BANK | {"cookie": f"waitroom_default_hold={buyer.cookies['waitroom_default_hold']}"}
    assert shop.visitor().post("/checkout/pay", headers).status_code == 429


# When Redis loses data


@pytest.fixture
def own_redis(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


def restart(redis):
    """It comes back with its last snapshot, or empty."""
    redis.kill()
    redis.start()


def settled(shop):
    eventually(lambda: shop.tick() or not shop.room.line.offline)
    return shop.status().taken


@on_redis
@pytest.mark.parametrize("snapshot", [False, True])
def test_sales_in_an_outage_count_though_redis_returns_without_the_passes(open_sale, own_redis, snapshot):
    shop = open_sale(Stock(9), store=own_redis.url)
    if snapshot:
        own_redis.do("SAVE")
    buyers = shop.joined(5)
    own_redis.kill()
    assert [it.post("/checkout/buy").status_code for it in buyers] == [303] * 5
    own_redis.start()
    assert settled(shop) == 5


@on_redis
@pytest.mark.parametrize("snapshot", [False, True])
def test_one_survivor_tells_every_sale_again_and_a_repeat_adds_none(open_sale, own_redis, till, snapshot):
    options = {"store": own_redis.url, "complete_on": ["/checkout/thanks"]}
    seller, survivor = (open_sale(Stock(9, counted_by="completion"), **options) for _ in range(2))
    buyers = seller.joined(6)
    if snapshot:
        own_redis.do("SAVE")
    for buyer in buyers[:5]:
        buyer.post("/checkout/buy")
    survivor.tick()
    restart(own_redis)
    assert settled(survivor) == 5
    for buyer, id in zip(buyers, till.orders, strict=False):
        survivor.same_browser(buyer).get("/checkout/thanks")
        survivor.run(survivor.room.release, id)
    assert survivor.same_browser(buyers[0]).post("/checkout/buy").status_code == 429
    assert survivor.same_browser(buyers[5]).post("/checkout/buy").status_code == 303
    assert (settled(survivor), settled(seller)) == (6, 6)


@on_redis
def test_an_older_snapshot_is_noticed_though_another_worker_has_sold_as_many_since(open_sale, own_redis):
    early, late = (open_sale(Stock(9), store=own_redis.url) for _ in range(2))
    before, after = early.joined(2), late.joined(2)
    own_redis.do("SAVE")
    for buyer in before:
        buyer.post("/checkout/buy")
    restart(own_redis)
    assert settled(late) == 0  # it has heard nothing since the snapshot, and so misses nothing
    for buyer in after:
        buyer.post("/checkout/buy")
    assert (settled(late), settled(early), settled(late)) == (2, 4, 4)


@on_redis
def test_the_unit_of_a_hold_stays_kept(open_sale, own_redis):
    shop = open_sale(Stock(1), store=own_redis.url)
    payer, waiter = shop.joined(2)
    payer.get("/checkout/hold?seconds=60")
    payer.leave()
    own_redis.do("FLUSHALL")
    shop.pass_time(57, staying=[waiter])
    assert waiter.poll()["status"] == "wait"
    shop.pass_time(6, staying=[waiter])
    assert waiter.poll()["status"] == "pass"


@on_redis
def test_a_new_worker_learns_more_sales_than_one_reply_holds(open_sale, own_redis):
    first = open_sale(Stock(2000), store=own_redis.url)

    async def sell():
        await asyncio.gather(*(first.room.release(f"{number:022x}") for number in range(1200)))

    first.run(sell)
    later = open_sale(Stock(2000), store=own_redis.url)
    later.tick()
    own_redis.do("FLUSHALL")
    assert settled(later) == 1200
    later.run(later.room.release, f"{0:022x}")
    later.run(later.room.release, f"{5000:022x}")
    assert settled(later) == 1201


@on_redis
def test_a_key_that_sold_out_on_one_worker_stays_sold_out_on_another(open_sale, own_redis):
    def events():
        return [Room("events", paths=["/events/{id}"], key=lambda it: it["id"], capacity=5)]

    one, other = (open_sale(Stock(2), rooms=events(), store=own_redis.url) for _ in range(2))
    assert [one.visitor().post("/events/7/buy").status_code for _ in range(3)] == [303, 303, 429]
    one.clock.advance(3000)
    one.tick()
    own_redis.do("FLUSHALL")
    other.tick()
    assert other.visitor().post("/events/7/buy").status_code == 429
    one.tick()
    other.clock.advance(20)
    assert other.visitor().post("/events/7/buy").json()["detail"] == "sold_out"


@on_redis
def test_a_stopping_worker_waits_for_redis_or_logs_its_sales(open_sale, own_redis, monkeypatch, caplog):
    shop = open_sale(Stock(9), store=own_redis.url)
    buyer = shop.joined()
    own_redis.kill()
    buyer.post("/checkout/buy")
    client = shop.room.line.client
    monkeypatch.setattr(line_client, "LAST_TRIES_FOR", 0)
    shop.run(client.close)
    assert f"1 sales that Redis lacks. Release these: {buyer.first['reference']}" in caplog.text

    monkeypatch.setattr(line_client, "LAST_TRIES_FOR", 60)
    closing = shop.client.portal.start_task_soon(client.close)
    own_redis.start()
    closing.result()
    assert (client.untold_sales, client.view.snapshot.taken) == ([], 1)
