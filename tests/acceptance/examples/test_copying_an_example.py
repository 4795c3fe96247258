"""What must hold in a shop that began as a copy of an example."""

import re
import runpy

import pytest
from starlette.testclient import TestClient

from tests.support.processes import ROOT
from tests.support.shop import SECRET, TOKEN
from waitroom_mw.testing import RoomTester


@pytest.fixture
def worker(monkeypatch, tmp_path, stack):
    """Starts one more copy of an example, which shares no memory with the others, and returns its client."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setenv("EXAMPLE_FOLDER", str(tmp_path))
    monkeypatch.setenv("WAITROOM_SECRET", SECRET)
    monkeypatch.setenv("WAITROOM_ADMIN_TOKEN", TOKEN)
    monkeypatch.setenv("WAITROOM_STORE", "memory")
    return lambda name: stack.enter_context(TestClient(runpy.run_module(f"{name}.app")["app"]))


@pytest.mark.parametrize(
    ("name", "path", "body", "first", "second"),
    [
        ("shop", "/checkout/payment", "data", "Order 1 is", "Order 2 is"),
        ("spa", "/api/orders", "json", '"number":1', '"number":2'),
        ("htmx", "/booking/seats", "data", "Seat A1 is yours", "That seat is not free"),
    ],
)
def test_all_workers_make_one_order_for_one_key(worker, name, path, body, first, second):
    for key, expected in (("a", first), ("a", first), ("b", second)):
        assert expected in worker(name).post(path, **{body: {"key": key, "seat": "A1", "quantity": 1}}).text


def test_a_seat_form_that_is_fetched_again_books_no_second_seat(worker):
    browser = worker("htmx")
    browser.get("/")
    key = re.search(r'name="key" value="(.+?)"', browser.get("/booking/seats").text)[1]
    assert key in browser.get("/booking/seats").text
    browser.post("/booking/seats", data={"key": key, "seat": "A1"})
    assert "Seat A1 is yours" in browser.get("/booking/seats").text
    browser.get("/")
    assert 'value="A2"' in browser.get("/booking/seats").text


def test_the_database_is_slow_for_all_workers(worker):
    one, other = worker("monitoring"), worker("monitoring")
    one.post("/")
    assert "Mend the database" in other.get("/").text


@pytest.mark.parametrize("stock", [2, None])
def test_the_drop_sells_added_stock(worker, monkeypatch, stack, stock):
    monkeypatch.setenv("DROP_UNITS", "1")
    app = runpy.run_module("drop.app")["app"]
    room, browser = RoomTester(app), stack.enter_context(TestClient(app))
    assert "Lantern 1 is yours" in browser.post("/checkout/pay").text
    browser.cookies.clear()
    room.set(stock=stock)
    assert "Lantern 2 is yours" in browser.post("/checkout/pay").text


def test_any_worker_shows_the_receipt_of_the_drop_again(worker, monkeypatch):
    monkeypatch.setenv("DROP_UNITS", "1")
    receipt = worker("drop").post("/checkout/pay")
    assert "Lantern 1 is yours" in receipt.text
    assert worker("drop").get(receipt.url.path).text == receipt.text
    too_late = worker("drop").post("/checkout/pay")
    assert "The last lantern has gone" in worker("drop").get(too_late.url.path).text
    assert worker("drop").get("/receipt/unknown").status_code == 404


def test_every_page_fits_a_phone():
    sources = [it for it in (ROOT / "examples").rglob("*") if it.suffix in (".py", ".html", ".js")]
    pages = {it: text for it in sources if "<!doctype" in (text := it.read_text("utf-8"))}
    assert pages
    assert [it for it, text in pages.items() if text.count("<!doctype") != text.count('"viewport"')] == []
