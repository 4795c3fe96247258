"""A buyer can see their receipt again, and is never told that their purchase went wrong."""

import pytest
from starlette.responses import RedirectResponse
from starlette.routing import Route

from tests.support.shop import HTML, build_app
from waitroom_mw import Room, get_visit
from waitroom_mw.sale import Stock

RECEIPT = "/checkout/receipt"
RELOAD = {**HTML, "cache-control": "max-age=0"}


def shop_with(open_shop, completes=True, leads_to=RECEIPT, **options):
    def order(request):
        if completes:
            get_visit(request).complete()
        return RedirectResponse(leads_to, 303)

    app = build_app(Route("/checkout/order", order, methods=["POST"]))
    return open_shop(app, **{"complete_on": [RECEIPT], **options})


def paid(shop):
    buyer = shop.joined()
    buyer.post("/checkout/order")
    assert buyer.get(RECEIPT, RELOAD).status_code == 200
    return buyer


def by_script(shop):
    buyer = shop.joined()
    buyer.complete()
    return buyer


def by_webhook(shop):
    buyer = shop.joined()
    shop.run(shop.room.release, buyer.get("/checkout/basket").json()["id"])
    buyer.alive()
    return buyer


@pytest.mark.parametrize("pay", [paid, by_script, by_webhook])
@pytest.mark.parametrize("complete_on", [[RECEIPT], []])
def test_an_hour_later_a_buyer_is_told_that_the_visit_is_complete(open_shop, complete_on, pay):
    shop, said = shop_with(open_shop, complete_on=complete_on), "visit is complete"
    buyer = pay(shop)
    shop.clock.advance(3700)
    shop.joined()
    assert "timed_out" not in buyer.poll()
    assert said in buyer.get(RECEIPT, RELOAD).text.partition('id="reason"')[2].partition("</p>")[0]


def test_a_buyer_whom_the_line_has_forgotten_is_not_told_that_the_visit_expired(open_shop):
    shop = shop_with(open_shop)
    buyer = shop.joined()
    shop.run(shop.room.release, buyer.get("/checkout/basket").json()["id"])
    shop.clock.advance(3700)
    shop.joined()
    assert (
        'role="alert">Your earlier place expired, or your visit has ended.' in buyer.get(RECEIPT, HTML).text
    )


@pytest.mark.parametrize("completes", [True, False])
def test_the_receipt_outlasts_a_new_visit_and_does_not_complete_it(open_shop, completes):
    shop = shop_with(open_shop, completes)
    buyer = paid(shop)
    first = buyer.get(RECEIPT).json()["id"]
    shop.clock.advance(40)
    other = shop.joined()
    assert not buyer.enters()
    assert buyer.get(RECEIPT).json()["id"] == first
    other.leave()
    assert buyer.poll()["status"] == "pass"
    assert buyer.get(RECEIPT, RELOAD).json()["id"] == first
    assert buyer.poll()["status"] == "pass"

    buyer.post("/checkout/order")
    assert buyer.get(RECEIPT, RELOAD).json()["id"] != first
    assert buyer.poll()["reason"] == "completed"


@pytest.mark.parametrize("pays_at", ["/checkout/order", "/checkout/basket"], ids=["redirect", "script"])
def test_back_or_a_link_to_the_receipt_completes_a_new_visit_only_after_a_write(open_shop, pays_at):
    shop = shop_with(open_shop, completes=False)
    buyer = paid(shop)
    first = buyer.get(RECEIPT).json()["id"]
    shop.clock.advance(40)
    assert buyer.enters()
    assert buyer.get(RECEIPT, HTML).json()["id"] == first
    assert buyer.poll()["status"] == "pass"

    buyer.post(pays_at)
    assert buyer.get(RECEIPT, HTML).json()["id"] != first
    assert buyer.poll()["reason"] == "completed"


@pytest.mark.parametrize("later", [40, 3700], ids=["soon", "an hour later"])
@pytest.mark.parametrize("came_from", ["same-origin", "cross-site"], ids=["shop", "bank"])
def test_no_earlier_receipt_completes_a_new_visit(open_shop, later, came_from):
    shop = shop_with(open_shop, completes=False)
    buyer, addresses = shop.visitor(), [f"{RECEIPT}/{number}" for number in range(3)]
    for address in addresses:
        buyer.join()
        buyer.post("/checkout/order")
        assert buyer.get(address, RELOAD).status_code == 200
        assert buyer.poll()["reason"] == "completed"
    shop.clock.advance(later)
    assert buyer.enters()
    for address in addresses:
        assert buyer.get(address, {**RELOAD, "sec-fetch-site": came_from}).status_code == 200
    assert buyer.poll()["status"] == "pass"


@pytest.mark.parametrize("address", [f"{RECEIPT}/17", f"{RECEIPT}?order=17"])
@pytest.mark.parametrize(
    "headers",
    [HTML, {}, {**HTML, "sec-fetch-site": "cross-site"}, {**RELOAD, "sec-fetch-site": "cross-site"}, RELOAD],
    ids=["link", "script", "mail", "reload after a bank", "reload after a redirect"],
)
def test_an_orders_own_receipt_completes_no_later_visit_and_takes_no_unit(open_shop, address, headers):
    stock = Stock(5, counted_by="completion")
    shop = shop_with(open_shop, completes=False, leads_to="/checkout/payment", features=[stock])
    buyer = shop.joined()
    buyer.get(address, HTML)
    buyer.join()
    buyer.post("/checkout/order")
    assert buyer.get(address, headers).status_code == 200
    assert buyer.post("/checkout/order", HTML).status_code == 303
    assert shop.status().left == 4

    buyer.get(address.replace("17", "18"), headers)
    assert buyer.poll()["reason"] == "completed"
    assert shop.status().left == 3


CROSS_SITE = {"sec-fetch-site": "cross-site"}


def second_visit(shop, address):
    buyer = shop.joined()
    buyer.get(address, HTML)
    assert buyer.join()["status"] == "pass"
    return buyer


@pytest.mark.parametrize("address", [RECEIPT, f"{RECEIPT}?status=ok"])
@pytest.mark.parametrize(
    ("leads_to", "headers", "counted_by", "completes"),
    [
        ("/checkout/payment", RELOAD, "shop", False),
        ("/checkout/payment", RELOAD, "completion", False),
        ("/checkout/payment", RELOAD | CROSS_SITE, "completion", False),
        ("/checkout/payment", HTML, "shop", False),
        ("/checkout/payment", HTML, "completion", True),
        ("https://bank.example/", HTML | CROSS_SITE, "shop", True),
        ("https://pay.shop.example/", RELOAD | {"sec-fetch-site": "same-site"}, "shop", True),
        ("/payments/confirm", RELOAD, "shop", True),
        (f"{RECEIPT}?status=ok", RELOAD, "shop", True),
    ],
)
def test_at_a_shared_address_it_counts_where_the_last_write_led(
    open_shop, address, leads_to, headers, counted_by, completes
):
    stock = Stock(5, counted_by=counted_by)
    shop = shop_with(open_shop, completes=False, leads_to=leads_to, features=[stock])
    buyer = second_visit(shop, address)
    buyer.post("/checkout/order")
    shop.clock.advance(12)
    assert buyer.get(address, headers).status_code == 200
    assert buyer.poll()["status"] == ("none" if completes else "pass")


def test_a_payment_that_reaches_a_shared_address_by_a_second_redirect_completes(open_shop):
    pay = Route("/checkout/order", RedirectResponse("/checkout/confirm", 303))
    shop = open_shop(
        build_app(pay, Route("/checkout/confirm", RedirectResponse(RECEIPT, 303))), complete_on=[RECEIPT]
    )
    buyer = second_visit(shop, RECEIPT)
    buyer.post("/checkout/order")
    for path in ("/checkout/confirm", RECEIPT):
        buyer.get(path, RELOAD)
    assert buyer.poll()["reason"] == "completed"


@pytest.mark.parametrize(
    ("first", "then", "completes"),
    [
        ("/1", "/1?utm_source=mail&utm_campaign=2027", False),
        ("/1", "/1/invoice", False),
        ("/1", "/1/", False),
        ("?order=1", "?order=1&lang=de", False),
        ("", "?utm_source=mail", False),
        ("/1", "/17", True),
        ("?order=1", "?order=17", True),
        ("", "?order=17", True),
    ],
)
def test_a_link_that_adds_to_a_receipts_address_leads_to_the_same_receipt(open_shop, first, then, completes):
    buyer = second_visit(shop_with(open_shop), RECEIPT + first)
    assert buyer.get(RECEIPT + then, HTML).status_code == 200
    assert buyer.poll()["status"] == ("none" if completes else "pass")


@pytest.mark.parametrize(("address", "completes"), [("/v1/thanks", True), ("/v1/thanks/1", False)])
def test_a_number_in_complete_on_is_no_orders(open_shop, address, completes):
    buyer = second_visit(shop_with(open_shop, complete_on=["/v1/thanks"]), address)
    buyer.post("/checkout/basket")
    buyer.get(address, HTML)
    assert buyer.poll()["status"] == ("none" if completes else "pass")


def test_a_receipt_that_was_never_loaded_completes_no_later_visit(open_shop):
    buyer = shop_with(open_shop, leads_to=f"{RECEIPT}/1").joined()
    buyer.post("/checkout/order")
    buyer.join()
    buyer.post("/checkout/basket")
    assert buyer.get(f"{RECEIPT}/1", HTML).status_code == 200
    assert buyer.poll()["status"] == "pass"


def test_a_receipt_that_is_also_opened_on_another_device_stays_its_orders_own(open_shop):
    shop = shop_with(open_shop, completes=False)
    buyer = shop.joined()
    buyer.get(f"{RECEIPT}/17", HTML)
    assert shop.visitor().get(f"{RECEIPT}/17", HTML).status_code == 200
    buyer.join()
    buyer.post("/checkout/basket")
    buyer.get(f"{RECEIPT}/17", HTML)
    assert buyer.poll()["status"] == "pass"


@pytest.mark.parametrize(
    ("buyers", "pays_at"), [(1, "/checkout/order"), (2, "/checkout/basket")], ids=["redirect", "script"]
)
def test_a_second_purchase_counts_where_all_receipts_have_the_same_query(open_shop, buyers, pays_at):
    address, stock = f"{RECEIPT}?success=1", Stock(5, counted_by="completion")
    shop = shop_with(open_shop, completes=False, leads_to=address, features=[stock])
    for buyer in [shop.visitor() for _ in range(buyers)] * 2:
        buyer.join()
        buyer.post(pays_at)
        buyer.get(address, HTML)
        assert buyer.poll()["reason"] == "completed"
    assert shop.status().left == 5 - 2 * buyers


def test_a_receipt_that_had_to_wait_leaves_the_turn_to_the_checkout(open_shop):
    shop = shop_with(open_shop)
    buyer = paid(shop)
    shop.clock.advance(3700)
    other = shop.joined()
    assert buyer.get(RECEIPT, RELOAD).status_code == 429
    other.leave()
    assert buyer.get(RECEIPT, RELOAD).status_code == 200
    assert buyer.post("/checkout/order").status_code == 303


def test_a_receipt_that_rooms_share_completes_no_new_visit_of_either(open_shop):
    rooms = [Room(name, paths=[f"/{name}"], capacity=1, complete_on=["/thanks"]) for name in ("a", "b")]
    shop = open_shop(rooms=rooms)
    for name in ("a", "b"):
        buyer = shop.visitor(name)
        buyer.join()
        buyer.get("/thanks", RELOAD)
        assert buyer.poll()["reason"] == "completed"
        buyer.join()
        buyer.get("/thanks", RELOAD)
        assert buyer.poll()["status"] == "pass"


def test_an_earlier_receipt_opens_only_its_own_paths_and_only_for_a_while(open_shop):
    shop = shop_with(open_shop)
    buyer = paid(shop)
    shop.clock.advance(40)
    shop.joined()
    assert not buyer.enters()
    assert buyer.post(RECEIPT).status_code == 429
    assert sum(buyer.enters(RECEIPT) for _ in range(55)) == 49


@pytest.mark.parametrize("features", [[], [Stock(5, counted_by="shop")]], ids=["plain", "stock"])
@pytest.mark.parametrize("leads_to", ["receipt?n=7", f"http://testserver{RECEIPT}?n=7"])
def test_a_payment_that_is_sent_again_after_a_lost_answer_links_to_the_receipt(open_shop, leads_to, features):
    buyer = shop_with(open_shop, leads_to=leads_to, features=features).joined()
    before = dict(buyer.cookies)
    buyer.post("/checkout/order")
    buyer.cookies = before
    by_htmx = buyer.post("/checkout/order", {"hx-request": "true"}).headers["hx-redirect"]
    for page in (buyer.post("/checkout/order", HTML), buyer.get(by_htmx, HTML)):
        assert (page.status_code, page.headers["waitroom-status"]) == (429, "none")
        assert "do not pay again" in page.text
        assert f'href="{RECEIPT}?n=7"' in page.text
    assert buyer.enters(f"{RECEIPT}?n=7")


def test_another_site_is_not_offered_as_the_receipt(open_shop):
    buyer = shop_with(open_shop, leads_to="https://bank.example/done").joined()
    buyer.post("/checkout/order")
    page = buyer.post("/checkout/order", HTML).text
    assert "do not pay again" in page
    assert "/done" not in page
