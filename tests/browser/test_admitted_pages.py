import pytest
from playwright.sync_api import expect
from starlette.responses import HTMLResponse
from starlette.routing import Route

from tests.conftest import on_embedded
from tests.support.shop import PAGE, build_app
from waitroom_mw import script_tag


def payments(page, url):
    return page.request.get(url).json()["payments"]


@pytest.fixture
def lapsed(site, new_page):
    """A page that was frozen while its slot went to somebody else."""
    url, room = site()
    page = new_page()
    page.route("**/alive", lambda route: route.abort())
    page.goto(f"{url}/checkout")
    room.advance(21)
    room.fill(waiting=3)
    return url, room, page


def test_a_form_is_held_until_the_slot_is_regained_and_sent_once(lapsed):
    url, room, page = lapsed
    page.evaluate(
        "void (document.forms[0].onsubmit = () => { sessionStorage.seen = +(sessionStorage.seen ?? 0) + 1 })"
    )
    page.get_by_label("Card").fill("4242")
    page.get_by_role("button", name="Pay").dblclick()
    expect(page.get_by_role("status")).to_contain_text("Your position is 1")
    assert payments(page, url) == []
    room.drain()
    expect(page.get_by_role("heading")).to_have_text("Paid")
    assert payments(page, url) == ["card=4242&how=now"]
    assert page.evaluate("sessionStorage.seen") == "1"


@on_embedded
def test_a_form_for_an_open_path_is_not_held(lapsed):
    page = lapsed[2]
    page.get_by_role("button", name="Search").click()
    expect(page.locator("body")).to_have_text("Results")


@on_embedded
def test_a_refused_form_leads_back_and_is_not_sent_again(lapsed):
    url, room, page = lapsed
    page.evaluate("document.forms[0].submit()")  # this fires no event, so no script can hold it
    expect(page.get_by_role("alert")).to_contain_text("Nothing was submitted")
    room.drain()
    expect(page).to_have_url(f"{url}/checkout")
    assert payments(page, url) == []


@on_embedded
@pytest.mark.parametrize(
    "policy",
    ["default-src 'self' data:", "script-src 'nonce-abc'", "script-src 'nonce-abc' 'strict-dynamic'"],
)
def test_under_a_csp_the_page_hears_of_max_stay_in_time(site, new_page, policy):
    app = build_app(
        Route("/checkout", lambda request: HTMLResponse(PAGE, headers={"content-security-policy": policy}))
    )
    url, room = site(app, max_stay=60, idle_timeout=50)
    page = new_page()
    page.goto(f"{url}/checkout")
    page.evaluate("void waitroom.on('expiring', (answer) => document.title = answer.expires_in)")
    room.advance(35)
    expect(page).to_have_title("25")


@on_embedded
def test_a_heartbeat_that_fails_behind_a_join_does_not_end_the_polls(lapsed):
    _, room, page = lapsed
    page.evaluate("""async () => {
        const failure = () => new Promise((resolve) => waitroom.on("error", resolve));
        await failure();
        waitroom.wait().then(() => document.title = "back in");
        dispatchEvent(new Event("online"));
        await failure();
    }""")
    room.drain()
    expect(page).to_have_title("back in")


def test_a_single_page_app_joins_waits_and_completes(site, new_page):
    url, room = site(build_app(Route("/app", lambda request: HTMLResponse(f"<!doctype html>{script_tag()}"))))
    room.fill(waiting=1)
    page = new_page()
    page.goto(f"{url}/app")
    page.evaluate("""() => {
        waitroom.on("wait", (answer) => document.title = `position ${answer.position}`);
        waitroom.wait().then(waitroom.complete).then((answer) => document.title = answer.reason);
    }""")
    expect(page).to_have_title("position 2")
    room.drain()
    expect(page).to_have_title("completed")
