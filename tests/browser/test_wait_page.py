import pytest
from playwright.sync_api import expect

from tests.conftest import on_embedded


def heading(page):
    return page.get_by_role("heading", level=1)


def heartbeats(page, room, count, seconds):
    """Move the clock on `count` times, each time once the page's script has been heard."""
    for _ in range(count):
        with page.expect_request("**/alive") as request:
            room.advance(seconds)
        request.value.response()


def test_wait_enter_linger_pay_and_the_next_one_enters(site, new_page):
    url, room = site()
    room.fill()
    first, second = new_page(), new_page()
    first.goto(f"{url}/checkout?item=7#card")
    second.goto(f"{url}/checkout")
    expect(second.locator("#position")).to_have_text("2")

    room.drain()
    expect(heading(first)).to_have_text("Checkout")
    assert first.url == f"{url}/checkout?item=7#card"
    heartbeats(first, room, 3, 12)
    assert room.status().active == 1
    expect(second.locator("#position")).to_have_text("1")

    first.get_by_role("button", name="Pay").click()
    expect(heading(first)).to_have_text("Paid")
    expect(heading(second)).to_have_text("Checkout")


def test_two_tabs_share_a_place_and_a_restart_keeps_it(site, chromium, tmp_path, new_page):
    url, room = site()
    room.fill(waiting=2)
    kind, options = chromium
    with kind.launch_persistent_context(tmp_path, **options) as profile:
        for tab in (profile.new_page(), profile.new_page()):
            tab.goto(f"{url}/checkout")
            expect(tab.locator("#position")).to_have_text("3")
    new_page().goto(f"{url}/checkout")
    with kind.launch_persistent_context(tmp_path, **options) as profile:
        tab = profile.new_page()
        tab.goto(f"{url}/checkout")
        expect(tab.locator("#position")).to_have_text("3")
    assert room.status().waiting == 4


@on_embedded
def test_the_bar_never_runs_backwards(site, new_page):
    url, room = site()
    room.fill(waiting=8)
    page = new_page()
    page.goto(f"{url}/checkout")
    room.advance(5)
    expect(page.locator("#position")).to_have_text("1")
    best = page.get_by_role("progressbar").evaluate("bar => bar.value")
    assert best > 80

    answer = {"status": "wait", "room": "default", "position": 6, "waiting": 9, "eta": 4000, "ttl": 1}
    page.route("**/poll", lambda route: route.fulfill(json=answer))
    page.reload()
    expect(page.locator("#eta")).to_have_text("About 1 h 7 min")
    assert page.get_by_role("progressbar").evaluate("bar => bar.value") == best


@on_embedded
@pytest.mark.parametrize("scripts", [True, False])
def test_leaving_joining_again_and_entering(site, new_page, scripts):
    url, room = site()
    room.fill()
    page = new_page(java_script_enabled=scripts, viewport={"width": 320, "height": 600})
    page.goto(f"{url}/checkout?item=7")
    page.get_by_role("button", name="Leave the line").click()
    expect(page.get_by_role("alert")).to_contain_text("You left the line")
    assert room.status().waiting == 0
    page.get_by_role("button", name="Join the line").click()
    expect(heading(page)).to_have_text("You are in line")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    room.drain()
    expect(page).to_have_url(f"{url}/checkout?item=7")


@on_embedded
def test_without_javascript_a_fragment_does_not_stop_the_page(site, new_page):
    url, room = site()
    room.fill()
    page = new_page(java_script_enabled=False)
    page.goto(f"{url}/checkout?item=7#card")
    room.drain()
    expect(heading(page)).to_have_text("Checkout")
    assert page.url == f"{url}/checkout?item=7"


@on_embedded
@pytest.mark.parametrize("scripts", [True, False])
def test_blocked_cookies_are_explained_and_do_not_loop(site, serve, new_page, scripts):
    async def without_cookies(scope, receive, send):
        headers = [header for header in scope.get("headers", ()) if header[0] != b"cookie"]
        await room.middleware({**scope, "headers": headers}, receive, send)

    _, room = site()
    room.fill()
    page = new_page(java_script_enabled=scripts)
    page.goto(serve(without_cookies) + "/checkout")
    expect(
        page.locator("p:visible", has_text="kept in a cookie")
        if scripts
        else page.locator("noscript .notice")
    ).to_be_visible()
    assert page.locator("meta[http-equiv=refresh]").count() == 0
    assert room.status().waiting <= 2


@on_embedded
def test_it_rides_out_network_errors(site, new_page):
    url, room = site()
    room.fill()
    page = new_page()
    page.goto(f"{url}/checkout")
    page.route("**/poll", lambda route: route.fulfill(status=502, body="Bad Gateway"))
    expect(page.locator("#offline")).to_be_visible()
    room.drain()
    page.unroute("**/poll")
    expect(heading(page)).to_have_text("Checkout")


@on_embedded
def test_it_polls_when_the_pages_own_timers_are_held_back(site, new_page):
    url, room = site()
    room.fill()
    page = new_page()
    page.add_init_script("window.setTimeout = () => 0")
    page.goto(f"{url}/checkout")
    room.drain()
    expect(heading(page)).to_have_text("Checkout")


@on_embedded
def test_an_expired_place_is_explained_and_replaced(site, new_page):
    url, room = site()
    room.fill()
    page = new_page()
    page.goto(f"{url}/checkout")
    page.context.set_offline(True)
    expect(page.locator("#offline")).to_be_visible()
    room.advance(61)
    room.fill(waiting=4)
    page.context.set_offline(False)
    expect(page.locator("#position")).to_have_text("5")
    expect(page.get_by_role("alert")).to_contain_text("expired")


@on_embedded
def test_a_link_from_another_site_does_not_overwrite_a_strict_ticket(site, new_page):
    url, room = site(cookie={"samesite": "strict"})
    page = new_page()
    page.goto(f"{url}/checkout")
    page.goto(url.replace("127.0.0.1", "localhost") + "/search")
    page.evaluate("url => { location.href = url }", f"{url}/checkout?from=elsewhere")
    expect(heading(page)).to_have_text("Checkout")
    assert (page.url, room.status().totals.joined) == (f"{url}/checkout?from=elsewhere", 1)
