"""The page at the far end of a line that has outgrown its budget."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.conftest import on_embedded
from tests.support.mail import Mailbox
from waitroom_mw.mail import Mail
from waitroom_mw.sale import Opening, Stock

pytestmark = on_embedded


class Sleeper:
    """The 2001st in line. The page's clock moves only by `sleep`."""

    def __init__(self, page, url, room):
        self.page, self.room, self.polls, self.looks = page, room, [], []
        room.fill(waiting=2000)
        room.advance(1)
        room.tick()
        page.on("request", lambda it: it.url.endswith("/poll") and self.polls.append(it))
        page.on("request", lambda it: it.url.endswith("/board") and self.looks.append(it))
        page.add_init_script("Math.random = () => 0.5")  # or an early poll could come before the next look
        page.clock.install(time=0)
        page.clock.pause_at(1)
        page.goto(f"{url}/checkout")
        self.answer = page.evaluate("waitroom.state")
        page.evaluate("waitroom.on('progress', (it) => (window.latest = it)) && 0")

    def sleep(self, seconds):
        self.page.clock.fast_forward(round(seconds * 1000))

    def look(self, seconds=6.1, **changes):
        """Sleep until the page has read the board, as the server has it but for `changes`."""
        if changes:
            board = self.answer["board"] | changes
            self.page.route("**/board", lambda route: route.fulfill(json=board))
        with self.page.expect_response("**/board"):
            self.sleep(seconds)

    def shows(self, id, text):
        expect(self.page.locator(f"#{id}")).to_contain_text(text)


@pytest.fixture
def sleeper(site, new_page):
    def sleeper(**options):
        return Sleeper(new_page(), *site(max_polls=5, board_cached=True, **options))

    return sleeper


def test_the_figures_move_by_the_board_and_the_clock_and_claim_no_turn(sleeper):
    it = sleeper()
    assert it.answer["ttl"] > 300
    it.shows("asleep", "These figures are estimates")
    it.look(passed=it.answer["board"]["passed"] + 1000, flow=0.5, ttl=100)
    it.shows("position", "1,001")
    it.sleep(60)
    it.shows("position", "971")
    it.shows("eta", "About 32 min")
    assert it.page.get_by_role("progressbar").evaluate("bar => bar.value") > 50
    assert it.page.evaluate("[latest.position, latest.estimated, waitroom.state.position]") == [
        971,
        True,
        2001,
    ]
    assert (len(it.looks), it.polls) == (1, [])


def test_it_shows_a_message_a_pause_and_a_closing(sleeper):
    it = sleeper()
    it.look(status="paused", message="<b>Back soon</b>")
    it.shows("message", "<b>Back soon</b>")
    it.shows("eta", "Paused")
    assert not it.polls
    it.look(status="closed", message="Sold out", spread=1e9)
    expect(it.page.get_by_role("heading", level=1)).to_have_text("We are closed")


def test_a_stock_promises_no_turn_and_its_end_is_heard_from_the_real_board(sleeper):
    it = sleeper(features=[Stock(1500)])
    it.shows("stock", "1,500 left in stock.")
    it.page.evaluate("waitroom.resume({...waitroom.state, chance: 'unlikely'})")
    it.look(flow=0.5, left=1400)
    it.shows("stock", "1,400 left in stock. We will probably sell out before your turn.")
    it.shows("eta", "Only if stock lasts")
    assert it.page.evaluate("latest.eta") is None
    it.look(stock=5000, left=4900, spread=100)
    it.shows("stock", "4,900")
    assert it.page.evaluate("latest.ttl") <= 100

    it.page.unroute("**/board")
    it.room.set(stock=0)
    it.look()
    expect(it.page.get_by_role("heading", level=1)).to_have_text("Sold out")


def test_a_line_that_speeds_up_is_polled_early(sleeper):
    it = sleeper()
    it.look(flow=2001 / 90, ttl=1000, message="Faster")
    it.shows("message", "Faster")
    assert 30 <= it.page.evaluate("latest.ttl") <= 60
    it.room.drain()
    it.sleep(60)
    expect(it.page.get_by_role("heading", level=1)).to_have_text("Checkout")


def test_a_reset_is_heard_from_the_real_board_which_gets_no_cookie(sleeper):
    it = sleeper()
    it.room.reset()
    it.look()
    assert "cookie" not in it.looks[0].all_headers()
    expect(it.page.get_by_role("heading", level=1)).to_have_text("Checkout")


def test_showing_the_tab_or_coming_online_asks_nothing(sleeper):
    it = sleeper()
    for _ in range(3):
        it.page.evaluate(
            "dispatchEvent(new Event('online')); document.dispatchEvent(new Event('visibilitychange'))"
        )
    it.look()
    assert (len(it.looks), it.polls) == (1, [])


def test_an_answer_without_a_position_keeps_the_last(sleeper):
    it = sleeper()
    answer = {"status": "wait", "room": "default", "position": None, "waiting": None, "eta": None, "ttl": 20}
    it.page.route("**/poll", lambda route: route.fulfill(json=answer))
    it.sleep(it.answer["ttl"])
    it.shows("asleep", "in 20 sec")
    it.shows("position", "2,001")
    assert it.page.evaluate("[latest.position, waitroom.state.position]") == [2001, None]


def test_the_offer_of_mail_outlasts_a_busy_worker_and_not_a_closing(sleeper, stack):
    mail = Mail(
        smtp=stack.enter_context(Mailbox()).url, sender="a@shop.example", base_url="https://shop.example"
    )
    it = sleeper(features=[mail], retention=400)
    it.page.evaluate("waitroom.resume({...waitroom.state, notify: true})")
    expect(it.page.locator("#notify")).to_be_visible()
    it.page.evaluate("waitroom.resume({status: 'wait', position: null, eta: null, ttl: 60})")
    expect(it.page.locator("#notify")).to_be_visible()
    it.look(status="closed", spread=1e9)
    expect(it.page.locator("#notify")).to_be_hidden()


def test_one_who_sleeps_through_the_opening_is_told_when_their_position_comes(sleeper, clock):
    it = sleeper(features=[Opening(at=clock.time() + 20)])
    assert it.answer["status"] == "early"
    it.look(opens_at=it.answer["opens_at"] + 60)
    it.shows("countdown", "01:1")
    it.sleep(80)
    it.shows("asleep", "your position will appear in")
    assert re.search(r"in (\d+ min )?\d+ sec\.$", it.page.inner_text("#asleep"))


def test_without_javascript_the_page_reloads_when_the_poll_is_due(site, new_page):
    url, room = site(max_polls=5)
    room.fill(waiting=2000)
    room.advance(1)
    room.tick()
    page = new_page(java_script_enabled=False)
    page.goto(f"{url}/checkout")
    ttl = json.loads(page.locator("#waitroom-data").text_content())["answer"]["ttl"]
    assert ttl > 300
    assert page.locator("meta[http-equiv=refresh]").get_attribute("content").startswith(f"{round(ttl)};")


def test_a_message_on_the_board_is_shown_in_the_language_that_the_app_chose(sleeper):
    it = sleeper(language="pt")
    it.room.announce({"en": "Late", "de": "Später", "pt-BR": "Atraso"})
    it.look()
    it.shows("message", "Atraso")
    assert not it.polls


def test_it_hears_that_the_visitor_left_in_another_tab(sleeper):
    it = sleeper()
    other = it.page.context.new_page()
    other.goto(it.page.url)
    it.look()
    assert not it.polls
    other.get_by_role("button", name="Leave the line").click()
    it.shows("reason", "You left the line")
    expect(it.page.locator("#asleep")).to_be_hidden()
    assert len(it.polls) == 1


def test_it_hears_that_the_visitor_left_on_a_page_of_the_app(sleeper):
    it = sleeper()
    other = it.page.context.new_page()
    other.goto(it.page.url.removesuffix("checkout"))
    other.add_script_tag(url="/_waitroom/default/waitroom.js")
    other.evaluate("waitroom.leave()")
    it.shows("reason", "You left the line")


def test_it_runs_where_tabs_cannot_tell_each_other(site, new_page):
    page = new_page()
    page.add_init_script("delete window.BroadcastChannel")  # as in Safari 15.3
    it = Sleeper(page, *site(max_polls=5, board_cached=True))
    it.look(passed=it.answer["board"]["passed"] + 1000)
    it.shows("position", "1,001")


def test_it_says_that_it_is_offline_and_promises_nothing_meanwhile(sleeper):
    it = sleeper()
    for offline in (True, False):
        it.page.context.set_offline(offline)
        it.page.wait_for_function(f"navigator.onLine === {json.dumps(not offline)}")
        it.sleep(1)
        expect(it.page.locator("#offline")).to_be_visible(visible=offline)
        expect(it.page.locator("#asleep")).to_be_visible(visible=not offline)


def test_a_board_that_does_not_answer_counts_as_offline(sleeper):
    it = sleeper()
    it.page.route("**/board", lambda route: route.fulfill(status=502), times=1)
    for offline in (True, False):
        it.look()
        it.page.wait_for_timeout(100)
        it.sleep(1)
        expect(it.page.locator("#offline")).to_be_visible(visible=offline)
