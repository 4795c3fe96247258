import pytest
from playwright.sync_api import expect

from tests.conftest import on_embedded
from tests.support.mail import SLOW_LINE, Mailbox
from tests.support.processes import eventually, free_port
from tests.support.shop import build_app
from waitroom_mw import WaitingRoomMiddleware
from waitroom_mw.mail import Mail
from waitroom_mw.testing import RoomTester


@pytest.fixture
def sale(serve, where, stack):
    mailbox, port = stack.enter_context(Mailbox()), free_port()
    mail = Mail(smtp=mailbox.url, sender="line@shop.example", base_url=f"http://127.0.0.1:{port}")
    app = WaitingRoomMiddleware(
        build_app(), paths=["/checkout"], poll_interval=1, features=[mail], **SLOW_LINE, **where
    )
    return serve(app, port), RoomTester(app), mailbox


def line_up(room, strangers):
    room.fill(waiting=strangers - (room.status().capacity - room.status().active))


def send_form(page, address, button="Mail me"):
    page.get_by_label("Mail address").fill(address)
    page.get_by_role("checkbox").check()
    page.get_by_role("button", name=button).click()


def test_from_the_form_through_the_link_to_the_checkout(sale, new_page):
    url, room, mailbox = sale
    line_up(room, 80)
    page = new_page()
    page.goto(f"{url}/checkout?item=7#basket")
    send_form(page, "typo@example.com")
    expect(page.get_by_text("You can close this page now")).to_be_visible()
    eventually(lambda: mailbox.mails)
    send_form(page, "ann@example.com")
    page.get_by_role("button", name="Use the new address").click()
    eventually(lambda: len(mailbox.mails) == 2)
    browser = page.context
    page.close()

    room.advance(900)  # longer than retention, and all the strangers have gone
    eventually(lambda: len(mailbox.mails) == 3)
    reminder = mailbox.mails[2]
    assert reminder["To"] == "ann@example.com"
    stranger = new_page()
    stranger.goto(reminder.link)
    expect(stranger.get_by_role("heading")).to_contain_text("browser that you waited in")

    page = browser.new_page()
    page.set_content(reminder.html)
    page.get_by_role("link", name="Back to the line").click()
    expect(page.get_by_role("heading", name="Checkout")).to_be_visible()
    assert page.url == f"{url}/checkout?item=7#basket"


@on_embedded
def test_a_small_screen_shows_the_answer_and_a_reload_keeps_it(sale, new_page):
    url, room, _ = sale
    line_up(room, 80)
    page = new_page(viewport={"width": 320, "height": 568})
    page.goto(f"{url}/checkout")
    send_form(page, "ann@example.com")
    expect(page.get_by_text("You can close this page now")).to_be_in_viewport(ratio=0.99)
    send_form(page, "bob@example.com")
    for part in (page.get_by_text("Replace it?"), page.get_by_role("button", name="Use the new address")):
        expect(part).to_be_in_viewport(ratio=0.99)
    room.set(admit_per_minute=9)  # too short a wait for the offer
    page.reload()
    expect(page.get_by_text("A reminder is set")).to_be_visible()


@on_embedded
def test_on_a_phone_the_offline_notice_leaves_the_offer_uncovered(sale, new_page):
    url, room, _ = sale
    line_up(room, 80)
    page = new_page(viewport={"width": 375, "height": 667})
    page.goto(f"{url}/checkout")
    expect(page.get_by_label("Mail address")).to_be_visible()
    page.context.set_offline(True)
    expect(page.locator("#offline")).to_be_in_viewport(ratio=0.99)
    notice, offer = (page.locator(it).bounding_box() for it in ("#offline", "#notify"))
    assert notice["y"] + notice["height"] <= offer["y"]


@on_embedded
def test_the_offer_comes_and_goes_with_the_estimate(sale, new_page):
    url, room, _ = sale
    line_up(room, 40)
    page = new_page()
    page.goto(f"{url}/checkout")
    expect(page.locator("#position")).to_have_text("37")
    expect(page.get_by_label("Mail address")).to_have_count(0)
    room.set(admit_per_minute=3)
    expect(page.get_by_label("Mail address")).to_be_visible()
    room.set(retention=60)
    expect(page.get_by_label("Mail address")).to_be_hidden()


@on_embedded
def test_without_javascript_the_form_has_a_page_and_the_mail_can_be_cancelled(sale, new_page):
    url, room, mailbox = sale
    line_up(room, 80)
    page = new_page(java_script_enabled=False)
    page.goto(f"{url}/checkout?item=7")
    page.get_by_role("link", name="Mail me").click()
    send_form(page, "ann@example.com")
    expect(page.get_by_role("link", name="Back to the line")).to_have_attribute("href", "/checkout?item=7")
    page.goto(eventually(lambda: mailbox.mails)[0].link)
    page.get_by_role("button", name="Cancel the reminder").click()
    expect(page.get_by_text("has been deleted")).to_be_visible()


@on_embedded
def test_the_page_takes_back_its_promise_when_the_address_is_refused(sale, new_page):
    url, room, mailbox = sale
    line_up(room, 80)
    mailbox.refusals = [550]
    page = new_page()
    page.goto(f"{url}/checkout")
    send_form(page, "typo@example.com")
    expect(page.get_by_text("No reminder will be sent")).to_be_visible(timeout=20_000)
    expect(page.get_by_text("Then you can close this page")).to_be_hidden()
    send_form(page, "ann@example.com")
    expect(page.get_by_text("You can close this page now")).to_be_visible()
