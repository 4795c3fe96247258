import re
import sys
from html import unescape

import pytest
import uvicorn
from starlette.testclient import TestClient

from tests.conftest import on_embedded
from tests.support.command import fails, succeeds
from tests.support.shop import HTML, READ_TOKEN, TOKEN, build_app
from waitroom_mw import WaitingRoomMiddleware
from waitroom_mw.admin import Admin
from waitroom_mw.mail import Mail
from waitroom_mw.sale import OnePerAccount
from waitroom_mw.testing import RoomTester


def visible(page):
    """The text of a page, without its hidden elements."""
    body = re.sub(
        r"(?s)<(section|p|form|a)\b[^>]* hidden>.*?</\1>|<(noscript|script)\b.*?</\2>", "", page.text
    )
    return " ".join(unescape(re.sub("<.*?>", " ", body)).split())


@pytest.fixture
def preview(monkeypatch):
    """Runs the command, and returns a client of what it would serve."""

    def preview(*arguments):
        served = []
        monkeypatch.setattr(sys, "path", [*sys.path])
        monkeypatch.setattr(uvicorn, "run", lambda app, **_: served.append(app))
        assert "http://127.0.0.1:8001/" in succeeds("preview", *arguments)
        return TestClient(served[0])

    return preview


@on_embedded
def test_the_dashboard_shows_every_state_with_the_users_template_and_takes_no_place(open_shop, tmp_path):
    template = tmp_path / "wait.html"
    template.write_text('{% extends "waitroom/wait.html" %}{% block content %}One each{% endblock %}')
    mail = Mail(smtp="smtp://127.0.0.1:1", sender="line@shop.example", base_url="https://shop.example")
    shop = open_shop(template=template, features=[Admin(token=TOKEN, read_token=READ_TOKEN), mail])
    shop.run(shop.room.announce, {"en": "Late", "de": "Später"})
    assert 'href="/_waitroom/admin/preview/default"' in shop.admin("GET", "/").text
    assert shop.visitor().get("/_waitroom/admin/preview/default").status_code == 401

    index = shop.admin("GET", "/preview/default", READ_TOKEN).text
    links = re.findall(r"state=([\w-]+)&amp;language=(\w+)\" target", index)
    assert {tag for _, tag in links} == {"ar", "de", "en", "es", "fr", "ja", "ko", "pt", "zh"}
    pages = {
        it: shop.admin("GET", f"/preview/default?state={it}&language=de") for it, tag in links if tag == "de"
    }
    for page in pages.values():
        assert '<html lang="de">' in page.text
        assert not re.search("<script|http-equiv", page.text)
        assert "connect-src 'none'" in page.headers["content-security-policy"]
        assert "set-cookie" not in page.headers
    shown = {state: visible(page) for state, page in pages.items()}
    assert len(set(shown.values())) == len(shown)
    assert not re.search(r"{\w+}", " ".join(shown.values()))
    assert {"paused", "early", "full", "closed", "sold-out", "stock-unlikely", "mail-cancel"} < shown.keys()
    assert "One each" in shown["waiting"]
    assert "Später" in shown["announcement"]
    assert "12 Min. 34 Sek." in shown["sleeping"]
    assert "Mail" in shown["mail-offer"]
    assert not any(shop.status().totals)
    for wrong in ("nowhere", "default.7", "default?state=nothing", "default/nothing.css"):
        assert shop.admin("GET", f"/preview/{wrong}").status_code == 404


def test_the_command_previews_an_app_and_serves_only_its_open_files(preview, monkeypatch):
    monkeypatch.setenv("WAITROOM_ADMIN_TOKEN", TOKEN)
    client = preview("examples.wait_page.app:app")
    first = re.search('<iframe .* src="(.*?)"', client.get("/", headers={"accept-language": "fr"}).text)[1]
    page = client.get(unescape(first))
    assert visible(page).startswith("La Lanterne")
    assert client.get(re.search('stylesheet" href="(.*?)"', page.text)[1]).status_code == 200
    assert client.get("/logo.svg").text.startswith("<svg")
    assert client.get("/de/checkout").status_code == 404
    assert client.post("/logo.svg").status_code == 405


def test_the_command_previews_a_file_without_its_redis(preview, tmp_path):
    (file := tmp_path / "waitroom.toml").write_text(
        'store = "redis://127.0.0.1:1"\npaths = ["/checkout"]\ncapacity = 1\ntitle = { de = "Laden" }'
    )
    assert "Laden" in preview("--config", file).get("/_preview/default?state=full").text
    assert "--config" in fails("preview")
    assert "No module named" in fails("preview", "no_such_shop:app")
    assert "no WaitingRoomMiddleware" in fails("preview", "json:loads")


@on_embedded
def test_a_visitor_who_must_log_in_is_not_told_that_the_shop_is_closed(open_shop):
    shop = open_shop(features=[OnePerAccount(lambda _: None, login_url="/login")])
    shown = visible(shop.visitor().get(headers=HTML))
    assert "You cannot join right now Log in" in shown
    assert "We are closed" not in shown


def test_a_tester_pauses_closes_and_resumes():
    app = WaitingRoomMiddleware(build_app(), paths=["/checkout"], capacity=1)
    client, room = TestClient(app), RoomTester(app)
    room.pause()
    room.announce("Soon")
    assert client.get("/checkout").json().items() >= {"paused": True, "message": "Soon"}.items()
    room.close("Sold out")
    assert client.get("/checkout").json().items() >= {"status": "closed", "message": "Sold out"}.items()
    room.resume()
    assert client.get("/checkout").status_code == 200
