"""The manual's nginx recipe, before two real workers."""

import html
import re
import signal
import socket
import uuid

import httpx
import pytest

from tests.support.processes import Uvicorn, eventually
from tests.support.recipe import nginx_before
from tests.support.shop import HTML, SECRET

JOIN, POLL, ALIVE, BOARD = (f"/_waitroom/default/{it}" for it in ("join", "poll", "alive", "board"))


class Site:
    """A full room behind nginx, which has one connection for the crowd."""

    def __init__(self, redis_server, folder, stack):
        options = {"store": redis_server.url, "secret": SECRET, "namespace": uuid.uuid4().hex}
        self.shop, self.crowd = (
            stack.enter_context(Uvicorn(folder, capacity=1, board_cached=True, **options)) for _ in range(2)
        )
        changes = {"max_conns=1000": "max_conns=1"}
        self.nginx = stack.enter_context(nginx_before(self.shop, self.crowd, folder, changes))
        self.holder, self.waiter, self._stranger = (
            stack.enter_context(httpx.Client(base_url=self.nginx.url)) for _ in range(3)
        )
        self.ticket_and_pass = self.holder.post(JOIN).json()["ticket"]
        self.holder.post(ALIVE)

    @property
    def stranger(self):
        self._stranger.cookies.clear()
        return self._stranger

    def group(self, response):
        groups = {f"127.0.0.1:{self.shop.port}": "shop", f"127.0.0.1:{self.crowd.port}": "crowd"}
        return groups[response.headers["x-from"]] if "x-from" in response.headers else "cache"


@pytest.fixture
def site(redis_server, tmp_path, stack):
    return Site(redis_server, tmp_path, stack)


def test_only_those_with_a_pass_reach_the_shop_on_a_guarded_path(site):
    for _ in ("first request", "reload"):
        page = site.waiter.get("/checkout", headers=HTML)
        assert (page.status_code, site.group(page)) == (429, "crowd")
    poll = site.waiter.post(POLL)
    assert (poll.json()["position"], site.group(poll)) == (1, "crowd")

    for response in (
        site.holder.get("/checkout"),
        site.holder.post(ALIVE),
        site.stranger.get("/checkout", headers={"Waitroom-Ticket": site.ticket_and_pass}),
    ):
        assert (response.status_code, site.group(response)) == (200, "shop")

    for header, value, group in (
        ("Cookie", "a=b; waitroom_events.7-a_b_pass=1.x; c=d", "shop"),
        ("Cookie", "waitroom_default_pass=1.x", "shop"),
        ("Cookie", "waitroom_default_pass=; a=b", "crowd"),
        ("Cookie", "waitroom_events.7=1.x; bus_pass=1; tilde=~", "crowd"),
        ("Cookie", "waitroom_default_from=/?waitroom_default_pass=1", "crowd"),
        ("Waitroom-Ticket", site.waiter.cookies["waitroom_default"], "crowd"),
    ):
        response = site.stranger.get("/checkout", headers={header: value})
        assert (response.status_code, site.group(response)) == (429, group), value

    for path in ("/", "/checkout/webhook", "/_waitroom/health", "/_waitroom/admin/"):
        assert site.group(site.stranger.get(path)) == "shop", path

    site.holder.post("/_waitroom/default/complete")
    eventually(lambda: site.waiter.post(POLL).json()["status"] == "pass")
    page = site.waiter.get("/checkout")
    assert (page.status_code, site.group(page)) == (200, "shop")


def test_the_board_and_the_wait_pages_assets_come_from_the_cache(site):
    page = site.waiter.get("/checkout", headers=HTML).text
    assets = re.findall(r'"(/_waitroom/[^"]+\.(?:css|js)\b[^"]*)"', page)
    assert assets
    for asset in assets:
        first, second = (site.stranger.get(asset) for _ in range(2))
        assert (site.group(first), site.group(second)) == ("crowd", "cache")
        assert (second.status_code, second.content) == (200, first.content)

    boards = [site.waiter.get(f"{BOARD}?{number}") for number in range(20)]
    assert {(it.json()["passed"], it.json()["ttl"]) for it in boards} == {(1, 5)}
    assert site.group(boards[0]) == "crowd"
    assert sum(site.group(it) == "cache" for it in boards) > 10


def test_beyond_the_bound_the_crowd_is_told_to_retry_and_holders_are_served(site):
    site.waiter.post(JOIN)
    site.crowd.signal(signal.SIGSTOP)
    with socket.create_connection(("127.0.0.1", site.nginx.port), 10) as first:
        first.sendall(b"GET /checkout HTTP/1.1\r\nHost: shop\r\n\r\n")
        assert site.holder.get("/checkout").status_code == 200  # by now nginx has passed the first on

        page, poll = site.stranger.get("/checkout/a.png", headers=HTML), site.waiter.post(POLL)
        for refusal in (page, poll):
            assert (refusal.status_code, refusal.headers["cache-control"]) == (503, "no-store")
            assert 2 <= int(refusal.headers["retry-after"]) <= 5
        assert page.headers["content-type"] == "text/html"
        assert f'http-equiv="refresh" content="{page.headers["retry-after"]}"' in page.text
        assert site.holder.post(ALIVE).json()["status"] == "pass"
        assert site.stranger.get("/_waitroom/health").status_code == 200

        site.crowd.signal(signal.SIGCONT)
        assert first.recv(12) == b"HTTP/1.1 429"
    eventually(lambda: site.waiter.post(POLL).is_success)
    assert site.waiter.post(POLL).json()["position"] == 1

    site.shop.kill()  # a holder's order that failed must not pass for one that will be tried again
    assert site.holder.post("/checkout").status_code == 502


def test_a_long_address_outlasts_the_wait_pages_forms(site):
    address = "/checkout?cart=" + "a%2Cb&" * 1000
    page = site.waiter.get(address, headers=HTML).text
    leave = html.unescape(re.search(r'action="([^"]*/leave\?[^"]*)"', page)[1])
    left = site.waiter.post(leave, headers=HTML, follow_redirects=True)
    assert httpx.URL(left.url).params["next"] == address
    assert "You left the line" in left.text
