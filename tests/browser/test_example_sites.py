"""The Django shop, the single-page app, the htmx page and the ticket shop."""

import re
import runpy
import sys
import uuid

import httpx2
import pytest
from django.core.signals import setting_changed
from playwright.sync_api import expect

from tests.conftest import on_embedded
from tests.support.mail import Mailbox
from tests.support.processes import ROOT, Process, eventually, free_port
from tests.support.shop import SECRET, TOKEN
from waitroom_mw.testing import RoomTester


@pytest.fixture
def example(store, serve, monkeypatch, tmp_path):
    """Serves an example as it is written, and stops its clock."""
    port = free_port()
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setenv("EXAMPLE_FOLDER", str(tmp_path))
    monkeypatch.setenv("EXAMPLE_URL", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("WAITROOM_SECRET", SECRET)
    monkeypatch.setenv("WAITROOM_ADMIN_TOKEN", TOKEN)
    monkeypatch.setenv("WAITROOM_STORE", store or "memory")
    monkeypatch.setenv("EXAMPLE_NAMESPACE", uuid.uuid4().hex)

    def example(name, room=None):
        app = runpy.run_module(f"{name}.app")["app"]
        room = RoomTester(app, room)
        return serve(app, port), room

    yield example
    # Django's sessions belong to the process, and would go on using this test's store.
    setting_changed.send(None, setting="WAITROOM_STORE", value=None, enter=False)


def click(page, name):
    page.get_by_role("button", name=name).click()


def test_a_django_customer_waits_once_however_long_the_bank_takes(example, new_page):
    url, room = example("django_shop")
    page, loaded = new_page(), []
    page.on("response", lambda response: response.request.is_navigation_request() and loaded.append(response))
    room.fill()
    page.goto(url)
    click(page, "Buy one")
    expect(page.get_by_role("heading", level=1)).to_have_text("You are in line")
    room.drain()
    expect(page.get_by_role("heading")).to_have_text("Payment")
    page.wait_for_function("() => window.waitroom?.state?.status === 'pass'")
    assert loaded[-1].headers["content-encoding"] == "gzip"
    assert "script-src 'nonce-" in loaded[-1].headers["content-security-policy"]

    def visit_the_bank(decision):
        click(page, "Pay")
        expect(page.get_by_role("heading")).to_have_text("Mock Bank")
        room.advance(200)  # past the idle timeout, and the second time past max_stay
        assert room.status().active == 1
        room.fill(waiting=2)
        click(page, decision)
        expect(page.get_by_role("button")).to_have_text("Return to the shop")

    visit_the_bank("Decline")
    click(page, "Return")
    expect(page.get_by_role("alert")).to_contain_text("declined")
    sent = next(each.request.all_headers() for each in loaded if each.url.endswith("/checkout/return"))
    assert sent["sec-fetch-site"] == "cross-site"
    assert re.fullmatch(r"waitroom_checkout_hold=[^;]+", sent["cookie"])

    visit_the_bank("Approve")
    assert room.status().active == 0
    room.advance(60)
    room.fill(waiting=2)
    click(page, "Return")
    expect(page.get_by_role("heading")).to_have_text("Thank you")
    expect(page.get_by_text(re.compile(r"Order \d+ is placed"))).to_be_visible()
    assert [response.status for response in loaded if response.status >= 400] == [429]


def test_a_single_page_app_on_another_site_waits_reloads_and_orders(example, new_page):
    url, room = example("spa")
    room.fill(waiting=1)
    page = new_page()
    page.goto(url)
    click(page, "Buy one")
    expect(page.get_by_role("status")).to_have_text("You are number 2 in line.")
    room.fill(waiting=1)
    page.reload()
    expect(page.get_by_role("status")).to_have_text("You are number 2 in line.")
    assert room.status().waiting == 3
    room.drain()
    expect(page.get_by_role("status")).to_contain_text("It is your turn")
    page.reload()
    click(page, "Place the order")
    expect(page.get_by_role("status")).to_have_text("Thank you. You paid 24.")
    assert room.status().active == 0
    assert page.context.cookies() == []
    room.advance(60)
    room.fill(waiting=1)
    page.reload()
    expect(page.get_by_role("status")).to_have_text("Thank you. You paid 24.")


def test_a_single_page_app_that_is_admitted_at_once_keeps_its_slot(example, new_page):
    url, room = example("spa")
    page = new_page()
    page.goto(url)
    click(page, "Buy one")
    expect(page.get_by_role("status")).to_contain_text("It is your turn")
    room.fill(waiting=1)
    click(page, "Place the order")
    expect(page.get_by_role("status")).to_contain_text("Thank you")


@pytest.mark.parametrize("busy", [False, True])
def test_a_single_page_app_takes_a_new_turn_for_a_second_purchase(example, new_page, busy):
    url, room = example("spa")
    page = new_page()
    status = page.get_by_role("status")
    page.goto(url)
    click(page, "Buy one")
    click(page, "Place the order")
    page.get_by_role("link", name="Buy another").click()
    page.wait_for_function("() => !location.search && window.waitroom?.state?.reason === 'completed'")
    if busy:
        room.fill(waiting=1)
    click(page, "Buy one")
    if busy:
        expect(status).to_have_text("You are number 2 in line.")
        room.drain()
    expect(status).to_have_text("It is your turn. A lantern costs 24.")
    assert page.evaluate("waitroom.state.status") == "pass"
    click(page, "Place the order")
    expect(status).to_have_text("Thank you. You paid 24.")


@pytest.mark.parametrize("busy", [False, True])
def test_a_phone_app_orders_twice_without_cookies(example, capsys, stack, busy):
    url, room = example("spa")
    phone = runpy.run_module("spa.phone")
    client = stack.enter_context(httpx2.Client(base_url=url, trust_env=False))
    api = phone["Api"](client, sleep=lambda seconds: room.drain())
    for _ in range(2):
        if busy:
            room.fill(waiting=1)
        phone["buy"](api)
        assert capsys.readouterr().out == "Number 2 in line\n" * busy + "A lantern costs 24\nPaid 48\n"
        assert room.status().active == 0


def test_an_htmx_page_survives_a_lapse_at_a_fragment_and_at_a_form(example, new_page):
    url, room = example("htmx")
    page, posts = new_page(), []
    page.on("request", lambda request: request.post_data and posts.append(request.post_data))
    page.route("**/alive", lambda route: route.abort())

    def lapse():
        room.advance(21)
        room.fill(waiting=2)

    page.goto(url)
    lapse()
    click(page, "Show free seats")
    expect(page.get_by_role("heading", level=1)).to_have_text("You are in line")
    room.drain()
    expect(page).to_have_url(f"{url}/booking")
    page.wait_for_load_state()

    click(page, "Show free seats")
    page.get_by_label("B1").check()
    expect(page.locator("body script")).to_have_count(0)
    lapse()
    click(page, "Book")
    expect(page.get_by_role("status")).to_contain_text("Your position is 1")
    room.drain()
    expect(page.get_by_text("Seat B1 is yours")).to_be_visible()
    assert [post.partition("&")[2] for post in posts] == ["seat=B1"]
    assert room.status().active == 0
    room.advance(60)
    room.fill(waiting=1)
    page.reload()
    expect(page.get_by_text("Seat B1 is yours")).to_be_visible()


@on_embedded
def test_a_django_customer_who_goes_back_pays_once(example, new_page):
    url, _ = example("django_shop")
    page = new_page()

    def buy():
        page.goto(url)
        for button in ("Buy one", "Pay", "Approve", "Return to the shop"):
            click(page, button)
        return page.get_by_text("is placed").inner_text()

    first = buy()
    page.goto(f"{url}/checkout/")  # as after Back, when the browser fetches the form again
    click(page, "Pay")
    expect(page.get_by_text("is placed")).to_have_text(first)
    assert buy() != first


@on_embedded
def test_a_single_page_app_keeps_its_words_up_to_date(example, new_page):
    url, room = example("spa")
    room.set(poll_interval=1)
    room.fill(waiting=1)
    page = new_page()
    status = page.get_by_role("status")
    page.goto(url)
    click(page, "Buy one")
    expect(status).to_have_text("You are number 2 in line.")
    room.close("Back at noon.")
    expect(status).to_have_text("The shop is closed. Back at noon.")
    room.resume()
    room.drain()
    expect(status).to_contain_text("It is your turn")
    page.evaluate("waitroom.leave()")
    expect(status).to_contain_text("Your turn has ended")


@on_embedded
def test_a_single_page_app_finds_the_order_whose_answer_was_lost(example, new_page):
    url, _ = example("spa")
    page = new_page()
    page.route("**/api/orders", lambda route: (route.fetch(), route.abort()), times=1)
    page.goto(url)
    click(page, "Buy one")
    click(page, "Place the order")
    expect(page.get_by_role("status")).to_contain_text("We could not confirm your order")
    click(page, "Place the order")
    expect(page.get_by_role("status")).to_have_text("Thank you. You paid 24.")


@pytest.mark.parametrize("name", ["django_shop", "spa", "htmx"])
def test_an_example_starts_by_its_name(name, tmp_path):
    port = free_port()
    with Process([sys.executable, "examples/serve.py", name, "--port", port], tmp_path, port) as server:
        response = httpx2.get(server.url, follow_redirects=True, trust_env=False)
    assert "<title>Lantern" in response.text


def test_from_the_countdown_to_the_purchase_of_a_ticket(example, new_page):
    url, room = example("tickets", "events.7")
    room.set(poll_interval=1)

    def log_in(name, link):
        page = new_page()
        page.goto(link)
        if "invite" in link:
            click(page, "Accept the invitation")
        expect(page).to_have_title("Night of Lanterns")
        page.get_by_role("link", name="Log in").click()
        page.get_by_label("Name").fill(name)
        click(page, "Log in")
        return page

    laptop = log_in("fan", f"{url}/events/007")
    expect(laptop.get_by_role("timer")).to_be_visible()  # its proof of work is done, so it has joined first
    phone = log_in("fan", f"{url}/events/007")
    expect(phone.get_by_role("timer")).to_have_text(re.compile(r"00:\d\d"))
    expect(phone.get_by_role("timer")).to_be_visible()
    expect(laptop.get_by_role("heading", name="You are not in line")).to_be_visible()
    expect(laptop.get_by_text("went on in another browser")).to_be_visible()

    operator = new_page(extra_http_headers={"authorization": f"Bearer {TOKEN}"})
    operator.goto(f"{url}/_waitroom/admin/?room=events.7")
    operator.get_by_text("Steer events.7").click()
    click(operator, "Make an invitation")
    guest = log_in("guest", operator.get_by_text("Link: ").inner_text().partition("Link: ")[2])
    click(guest, "Accept the invitation")
    expect(guest.get_by_role("timer")).to_be_visible()
    assert "token" not in guest.url

    room.set(opens_at=room.middleware.backend.clock.time() + 1)
    room.advance(1)
    expect(phone.locator("#position")).to_have_text("1")
    for page in (guest, phone):
        click(page, "Buy a ticket")
        expect(page.get_by_role("heading")).to_have_text("Your ticket for Night of Lanterns")
        page.reload()
        expect(page.get_by_role("heading")).to_have_text("Your ticket for Night of Lanterns")


def test_a_slow_database_opens_an_incident(example, new_page, caplog):
    url, room = example("monitoring")
    page = new_page()
    page.goto(url)
    click(page, "Slow the database down")
    expect(page.get_by_role("button")).to_have_text("Mend the database")

    def alerted_after_a_slow_window():  # a point is late if the clock jumps within the server's own tick
        page.goto(f"{url}/checkout")
        room.tick()
        room.advance(40)
        room.tick()
        return "OPEN Queries are slow" in caplog.text

    eventually(alerted_after_a_slow_window)


def test_the_page_of_the_long_line_sleeps_and_sets_a_reminder(example, new_page, monkeypatch, stack):
    mailbox = stack.enter_context(Mailbox())
    monkeypatch.setenv("EXAMPLE_SMTP", mailbox.url)
    url, _ = example("wait_page")
    for _ in range(20):
        httpx2.post(f"{url}/_waitroom/default/join", trust_env=False)
    page = new_page()
    page.goto(f"{url}/de/checkout")
    expect(page).to_have_title(re.compile("Laternenladen"))
    expect(page.locator("#asleep")).to_be_visible()
    page.get_by_label("E-Mail-Adresse").fill("ann@example.com")
    page.get_by_role("checkbox").check()
    click(page, "Per E-Mail erinnern")
    expect(page.get_by_text("Eine Bestätigung ist unterwegs")).to_be_visible()
    assert eventually(lambda: mailbox.mails)[0]["To"] == "ann@example.com"
