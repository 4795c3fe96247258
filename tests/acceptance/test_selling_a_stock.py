"""A sale of so many units."""

import pytest
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from tests.support.shop import build_app
from waitroom_mw import get_visit
from waitroom_mw.sale import Stock


async def buy(request):
    get_visit(request).complete(units=int(request.query_params.get("units", 1)))
    return PlainTextResponse("Paid")


@pytest.fixture
def open_sale(open_shop):
    def open_sale(stock, *features, **options):
        app = build_app(Route("/checkout/buy", buy, methods=["POST"]))
        return open_shop(app, features=[stock, *features], **{"capacity": 10, **options})

    return open_sale


def test_passes_stay_within_what_is_left_and_the_last_buyer_sees_a_receipt(open_sale):
    shop = open_sale(Stock(2))
    first, second, third, fourth = shop.joined(4)
    assert [it.first["status"] for it in (first, second, third)] == ["pass", "pass", "wait"]
    assert third.first.items() >= {"left": 2, "chance": None, "eta": None}.items()

    first.post("/checkout/buy")
    assert third.poll().items() >= {"status": "wait", "left": 1}.items()
    second.leave()
    assert (fourth.poll()["status"], third.poll()["status"]) == ("wait", "pass")
    third.post("/checkout/buy")

    assert third.enters("/checkout/receipt")
    for answer in fourth.poll(), shop.visitor().join(), shop.client.get("/_waitroom/default/board").json():
        assert answer.items() >= {"status": "closed", "detail": "sold_out", "left": 0}.items()
    status = shop.status()
    assert (status.mode, status.capacity, status.ceiling, status.taken) == ("closed", 0, "stock", 2)


def test_a_visit_takes_its_units_once_even_on_a_complete_on_path(open_sale):
    shop = open_sale(Stock(9), complete_on=["/checkout/buy"])
    pair, nothing, by_webhook = shop.joined(3)
    pair.post("/checkout/buy?units=2")
    pair.complete()
    nothing.post("/checkout/buy?units=0")
    visit_id = by_webhook.get("/checkout/id").json()["id"]
    for _ in range(2):
        shop.run(shop.room.release, visit_id, units=3)
    assert (shop.status().left, shop.status().totals.completed) == (4, 3)
