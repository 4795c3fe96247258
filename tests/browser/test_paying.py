"""Nobody pays twice or loses a form, whatever the network does, and each notice is true."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect
from starlette.responses import HTMLResponse, RedirectResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from tests.support.proxy import Proxy
from tests.support.shop import PAGE, build_app
from waitroom_mw import WaitingRoomMiddleware, get_visit, script_tag
from waitroom_mw.sale import Stock
from waitroom_mw.testing import RoomTester


def with_library(script, form='method="post" action="/checkout/pay"'):
    page = PAGE.replace("</head>", f'<script src="/npm/{script}"></script></head>')
    return page.replace('method="post" action="/checkout/pay"', form)


HTMX_FORM = 'hx-post="/checkout/pay" hx-target="h1"'
FRONT_ENDS = {
    "native": PAGE,
    "htmx-2": with_library("htmx-2/dist/htmx.js", HTMX_FORM),
    "htmx-4": with_library("htmx-4/dist/htmx.js", HTMX_FORM),
    "turbo": with_library("@hotwired/turbo/dist/turbo.es2017-umd.js"),
    "unpoly": with_library("unpoly/unpoly.js", 'method="post" action="/checkout/pay" up-target="h1"'),
}
META_POLICY = PAGE.replace(
    "<title>",
    f"""<meta http-equiv="Content-Security-Policy" content="connect-src 'none'">{script_tag()}<title>""",
)
SAFARI_15 = """delete AbortSignal.timeout; delete Array.prototype.at;
    delete HTMLFormElement.prototype.requestSubmit; delete SubmitEvent.prototype.submitter"""
PAID = ["card=4242&how=now"]


@pytest.fixture
def shop(serve, new_page):
    """Opens the checkout behind a proxy, as the holder of the only slot, and types a card number."""

    def shop(html=PAGE, page=None, ready="waitroom.state", **options):
        app = build_app(
            Route("/checkout", lambda request: HTMLResponse(html)),
            Mount("/npm", StaticFiles(directory=Path(__file__).parent / "node_modules")),
        )
        options = {"paths": ["/checkout"], "capacity": 1, "poll_interval": 1, "heartbeat": 1, **options}
        proxy = Proxy(WaitingRoomMiddleware(app, **options))
        url, room, page = serve(proxy), RoomTester(proxy), page or new_page()
        page.goto(f"{url}/checkout")
        page.wait_for_function(f"() => {ready}")
        page.get_by_label("Card").fill("4242")
        return SimpleNamespace(
            url=url,
            room=room,
            proxy=proxy,
            page=page,
            notice=page.locator(".waitroom-notice"),
            click=lambda name: page.get_by_role("button", name=name).click(no_wait_after=True),
            hear=lambda: page.evaluate(HEAR),
            payments=lambda: page.request.get(url).json()["payments"],
        )

    return shop


HEAR = """() => new Promise((resolve) => {
    for (const name of ["answer", "error"]) waitroom.on(name, () => resolve());
    dispatchEvent(new Event("online"));
})"""
# Playwright waits for a navigation to end, so what happens during one is scripted in the page.
CLICK_TWICE = """async (pause) => {
    const pay = document.querySelector("button");
    pay.click();
    await new Promise((resolve) => setTimeout(resolve, pause));
    pay.disabled = false; // Turbo disables it, but not the form's other buttons or the Enter key
    pay.click();
    return document.querySelector(".waitroom-notice")?.textContent;
}"""


def expect_paid(shop):
    expect(shop.page.get_by_role("heading").first).to_have_text("Paid")
    assert shop.payments() == PAID
    assert shop.proxy.posts == ["/checkout/pay"]


def run_out_of_time(shop):
    shop.room.advance(400)
    shop.room.fill(waiting=1)
    expect(shop.notice).to_contain_text("Your time ran out")


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_a_double_click_sends_one_post(shop, front_end):
    shop = shop(FRONT_ENDS[front_end])
    shop.proxy.under, shop.proxy.hangs = "/checkout/pay", True
    shop.page.evaluate(CLICK_TWICE, 100)
    shop.proxy.hangs = False
    shop.page.wait_for_function("() => window.waitroom?.state?.reason === 'completed'")
    assert (shop.payments(), shop.proxy.posts) == (PAID, ["/checkout/pay"])


def test_a_later_repeat_is_left_to_the_visitor(shop):
    shop = shop()
    shop.proxy.under, shop.proxy.status = "/checkout/pay", 204  # the page stays, as after a download
    assert "submitted this form already" in shop.page.evaluate(CLICK_TWICE, 1100)
    assert len(shop.proxy.posts) == 1
    shop.proxy.status = None
    shop.click("Send again")
    expect(shop.page.get_by_role("heading")).to_have_text("Paid")


def test_a_form_that_the_page_cancelled_is_usable_again(shop):
    shop = shop()
    shop.page.evaluate("addEventListener('submit', (event) => event.preventDefault(), {once: true})")
    shop.click("Pay")
    shop.click("Pay")
    expect_paid(shop)


def test_an_htmx_form_can_be_sent_after_a_failure_but_not_unasked_after_paying(shop):
    shop = shop(FRONT_ENDS["htmx-2"])
    shop.proxy.under, shop.proxy.status = "/checkout/pay", 502
    with shop.page.expect_event("requestfinished", lambda request: request.url.endswith("/pay")):
        shop.click("Pay")
    expect(shop.page.locator(".htmx-request")).to_have_count(0)
    shop.proxy.status = None
    shop.click("Pay")
    expect(shop.page.get_by_role("heading").first).to_have_text("Paid")
    shop.click("Pay")
    expect(shop.notice).to_contain_text("Your visit is complete")
    assert shop.payments() == PAID
    assert shop.room.status().active == 0


def test_fetch_does_not_resend_the_twin_of_a_payment_but_makes_a_later_purchase(shop):
    shop = shop()
    shop.proxy.delay = 0.075
    shop.page.evaluate("void (pay = () => waitroom.fetch('/checkout/pay', {method: 'POST', body: 'x'}))")
    outcome = shop.page.evaluate("pay().then(pay).catch((error) => error.message)")
    assert (outcome, shop.payments()) == ("The visit ended: completed", ["x"])
    shop.page.clock.set_fixed_time(shop.page.evaluate("Date.now() / 1000") + 5)
    assert shop.page.evaluate("pay().then((response) => response.status)") == 200


def test_offline_a_form_is_held_and_then_sent_even_by_safari_15(shop, new_page):
    page = new_page()
    page.add_init_script(SAFARI_15)
    shop = shop(page=page)
    page.context.set_offline(True)
    shop.click("Pay")
    expect(shop.notice).to_contain_text("No answer from the site")
    page.context.set_offline(False)
    expect_paid(shop)


def test_a_form_outlasts_502s_and_warns_before_a_reload(shop):
    shop = shop()
    shop.proxy.status = 502
    shop.hear()
    shop.click("Pay")
    for _ in range(3):
        shop.hear()
    expect(shop.notice).to_contain_text("No answer from the site")
    with shop.page.expect_event("dialog") as dialog:
        shop.page.evaluate("setTimeout(() => location.reload())")
    assert dialog.value.type == "beforeunload"
    dialog.value.dismiss()
    shop.proxy.status = None
    expect_paid(shop)


def test_while_our_requests_hang_a_form_can_be_cancelled_or_sent_anyway(shop, new_page):
    page = new_page()
    page.clock.install()
    shop = shop(page=page)
    shop.proxy.under, shop.proxy.hangs = "/_waitroom", True
    page.clock.fast_forward(5000)
    shop.click("Pay")
    shop.click("Cancel")
    expect(shop.notice).to_have_count(0)
    page.evaluate("void waitroom.on('error', (error) => document.title = error.name)")
    page.clock.fast_forward(9000)
    expect(page).to_have_title("AbortError")
    assert shop.proxy.posts == []
    shop.click("Pay")
    shop.click("Send anyway")
    expect_paid(shop)
    shop.proxy.hangs = False


def test_sending_anyway_is_not_offered_without_its_risk(shop):
    shop = shop()
    shop.proxy.under, shop.proxy.status = "/_waitroom", 502
    shop.hear()
    shop.room.advance(100)
    shop.room.fill()
    shop.click("Pay")
    expect(shop.notice.get_by_role("button")).to_have_text(["Cancel", "Send anyway"])
    expect(shop.notice).to_contain_text("you will have to fill in the form again")
    shop.proxy.status = None
    shop.hear()
    expect(shop.notice.get_by_role("button")).to_have_text(["Cancel"])
    expect(shop.notice).not_to_contain_text("fill in the form again")
    shop.room.drain()
    expect_paid(shop)


def test_a_form_in_line_stays_held_when_a_firewall_refuses_a_poll(shop):
    shop = shop()
    run_out_of_time(shop)
    shop.click("Pay")
    expect(shop.notice).to_contain_text("Your position")
    shop.proxy.under, shop.proxy.status = "/_waitroom", 429
    expect(shop.notice).to_contain_text("you will have to fill in the form again")
    shop.click("Cancel")
    shop.click("Pay")
    expect(shop.notice.get_by_role("button")).to_have_text(["Cancel", "Send anyway"])
    shop.proxy.status = None
    shop.room.drain()
    shop.hear()
    expect_paid(shop)


def test_a_pause_is_said_to_stop_only_new_visitors_since_a_lapsed_holder_gets_back_in(shop):
    shop = shop()
    shop.proxy.under, shop.proxy.status = "/_waitroom", 502
    shop.hear()
    shop.room.advance(100)
    shop.room.fill()
    shop.room.pause()
    shop.proxy.status = None
    shop.click("Pay")
    expect(shop.notice).to_contain_text("No new visitors are being let in")
    shop.room.drain()
    expect_paid(shop)


def test_a_form_goes_where_a_meta_policy_forbids_our_requests(shop, browser):
    with browser.new_context() as context:  # not new_page, which takes the violation for a failure
        shop = shop(META_POLICY, context.new_page(), ready="window.waitroom")
        shop.click("Pay")
        expect_paid(shop)


def test_a_form_goes_where_a_firewall_refuses_our_requests(shop):
    shop = shop()
    shop.proxy.under, shop.proxy.status = "/_waitroom", 403
    shop.hear()
    shop.click("Pay")
    expect_paid(shop)


def test_time_runs_out_with_a_warning_and_the_held_form_says_why(shop):
    shop = shop(max_stay=70, idle_timeout=50)
    expect(shop.notice).to_have_count(0)
    shop.room.advance(10)
    expect(shop.notice).to_contain_text("less than a minute left")
    shop.page.evaluate("document.body.replaceWith(document.body.cloneNode(true))")
    shop.click("Close")
    shop.hear()
    expect(shop.notice).to_have_count(0)
    run_out_of_time(shop)
    shop.click("Pay")
    expect(shop.notice).to_contain_text("Your position is 2")
    expect(shop.notice).to_contain_text("Your time ran out")
    shop.page.evaluate("waitroom.resume({...waitroom.state, eta: 170, ttl: 2})")
    expect(shop.notice).to_contain_text("about 3 min")
    shop.room.drain()
    expect_paid(shop)


def test_a_held_form_says_that_the_room_is_closed_and_cannot_be_thrown_away(shop):
    shop = shop()
    run_out_of_time(shop)
    shop.click("Pay")
    expect(shop.notice).to_contain_text("Your position")
    expect(shop.notice.get_by_role("button")).to_have_text(["Cancel"])
    shop.page.route("**/poll", lambda route: route.fulfill(json=closed))
    closed = {"status": "closed", "ttl": 1, "reference": "K7M2-9QXA", "message": "Back at <b>noon</b>"}
    expect(shop.notice).to_contain_text("No new visitors are being let in")
    assert "Back at <b>noon</b>" in shop.notice.inner_text().splitlines()
    closed["detail"] = "login_required"
    expect(shop.notice).to_contain_text("You cannot join the line")
    closed["detail"] = "sold_out"
    expect(shop.notice).to_contain_text("Everything has been sold")
    shop.page.unroute("**/poll")
    shop.room.drain()
    expect_paid(shop)


def test_without_javascript_a_slow_form_goes_through(site, new_page):
    url, room = site(build_app())
    page = new_page(java_script_enabled=False)
    page.goto(f"{url}/checkout")
    page.get_by_label("Card").fill("4242")
    room.advance(60)
    room.fill(waiting=1)
    page.get_by_role("button", name="Pay").click()
    expect(page.get_by_role("heading")).to_have_text("Paid")


def test_the_warning_can_be_turned_off(shop):
    shop = shop(max_stay=60, expiry_notice=False)
    shop.hear()
    expect(shop.notice).to_have_count(0)
    run_out_of_time(shop)


def test_a_held_form_is_not_sent_after_leaving_in_another_tab(shop):
    shop = shop()
    run_out_of_time(shop)
    shop.click("Pay")
    expect(shop.notice).to_contain_text("Your position")
    shop.page.request.post(f"{shop.url}/_waitroom/default/leave")
    shop.room.drain()
    expect(shop.notice).to_contain_text("was not sent")
    assert shop.proxy.posts == []
    shop.click("Rejoin and send")
    expect_paid(shop)


def test_a_page_is_told_that_its_pass_has_gone_elsewhere(shop):
    shop = shop()
    shop.page.request.post(f"{shop.url}/_waitroom/default/leave")
    expect(shop.notice).to_contain_text("another device")
    shop.page.evaluate("dispatchEvent(new Event('online'))")  # which must not take a new place
    assert shop.page.evaluate("waitroom.complete()")["reason"] == "left"


def test_a_second_purchase_from_a_receipt_keeps_what_was_typed(shop):
    shop = shop()
    shop.page.evaluate("waitroom.complete()")
    shop.room.fill()
    shop.page.goto(f"{shop.url}/checkout")
    shop.page.get_by_label("Card").fill("4242")
    shop.click("Pay")
    expect(shop.notice).to_contain_text("Your position is 1")
    shop.room.drain()
    expect_paid(shop)


@pytest.mark.parametrize("holds", [True, False])
def test_a_bank_posts_its_result_into_a_full_room_for_a_buyer_on_hold(site, new_page, holds):
    results = []

    def to_the_bank(request):
        if holds:
            get_visit(request).hold(600)
        response = RedirectResponse(url.replace("127.0.0.1", "localhost") + "/bank", 303)  # another site
        response.set_cookie("basket", "lantern")
        return response

    def bank(request):
        field = '<input type="hidden" name="paid" value="yes">'
        return HTMLResponse(f'<form method="post" action="{url}/checkout/back">{field}<button>Back</button>')

    async def back(request):
        results.append((request.headers["sec-fetch-site"], list(request.cookies), await request.body()))
        get_visit(request).complete()
        return RedirectResponse("/checkout/receipt", 303)

    url, room = site(
        build_app(
            Route("/checkout/pay", to_the_bank, methods=["POST"]),
            Route("/bank", bank),
            Route("/checkout/back", back, methods=["POST"]),
            Route("/checkout/receipt", lambda request: HTMLResponse("<!doctype html><h1>Paid</h1>")),
        ),
        features=[Stock(5)],
    )
    page = new_page()
    page.goto(f"{url}/checkout")
    page.get_by_role("button", name="Pay").click()
    expect(page.get_by_role("button")).to_have_text("Back")
    room.advance(400 if holds else 1)  # past `max_stay`
    room.fill(waiting=2)
    with page.expect_response("**/checkout/back") as posted:
        page.get_by_role("button").click()
    if holds:
        expect(page.get_by_role("heading")).to_have_text("Paid")
        assert results == [("cross-site", ["waitroom_default_hold"], b"paid=yes")]
        assert room.status().taken == 1
    else:
        assert (posted.value.status, results) == (429, [])


def test_a_visitor_without_cookies_is_told_on_the_first_page_and_can_still_pay(shop):
    shop = shop(capacity=3)
    shop.proxy.drops_cookies = True
    shop.page.reload()
    expect(shop.notice).to_contain_text("If cookies are blocked")
    shop.page.get_by_label("Card").fill("4242")
    shop.click("Pay")
    expect_paid(shop)
    shop.room.fill()
    assert shop.page.evaluate("waitroom.wait().catch((error) => error.message)") == "Cookies are blocked"


def test_wait_rejoins_when_the_server_no_longer_knows_the_ticket(shop):
    shop = shop()
    run_out_of_time(shop)
    shop.page.evaluate(
        "void waitroom.wait().catch((error) => error).then((end) => document.title = end.status)"
    )
    shop.page.wait_for_function("() => waitroom.state.status === 'wait'")
    restarted = build_app()
    shop.proxy.app = WaitingRoomMiddleware(restarted, paths=["/checkout"], capacity=1, namespace="restarted")
    expect(shop.page).to_have_title("pass")
