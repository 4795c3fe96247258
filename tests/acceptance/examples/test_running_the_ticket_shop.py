import re
import runpy

import pytest
from starlette.testclient import TestClient

from tests.support.processes import ROOT
from tests.support.shop import SECRET, TOKEN


@pytest.fixture
def client(monkeypatch, stack, tmp_path):
    """The example with its room off, so that every request reaches the app."""
    monkeypatch.setenv("WAITROOM_SECRET", SECRET)
    monkeypatch.setenv("WAITROOM_ADMIN_TOKEN", TOKEN)
    monkeypatch.setenv("WAITROOM_ENABLED", "0")
    monkeypatch.setenv("WAITROOM_STORE", "memory")
    monkeypatch.setenv("EXAMPLE_FOLDER", str(tmp_path))
    monkeypatch.syspath_prepend(ROOT / "examples")
    app = runpy.run_path(ROOT / "examples/tickets/app.py")["app"]
    return stack.enter_context(TestClient(app, follow_redirects=False))


def test_a_form_that_comes_twice_buys_one_ticket(client):
    def buy(name, event):
        client.post("/", data={"name": name})
        client.get(f"/events/{event}")
        receipt = client.get(client.post(f"/events/{event}").headers["location"])
        return int(re.search(r"Ticket number (\d+)", receipt.text)[1])

    assert client.post("/", data={"name": " "}).status_code == 400
    assert client.post("/events/7").status_code == 403
    assert [buy("ann", 7), buy("ann", 7), buy("bob", 7), buy("ann", 8)] == [1, 1, 2, 3]
    assert [client.get(f"/tickets/{it}").status_code for it in (1, 2, 10**30)] == [200, 404, 404]


def test_the_login_leads_back_only_within_the_site(client):
    def after_login(wanted):
        return client.post("/", params={"next": wanted}, data={"name": "ann"}).headers["location"]

    assert after_login("/events/7?row=2") == "/events/7?row=2"
    for wanted in ("https://other.example", "//other.example", "/\\other.example", "/\t/other.example", ""):
        assert after_login(wanted) == "/"
