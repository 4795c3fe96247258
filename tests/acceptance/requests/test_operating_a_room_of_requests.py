import asyncio
import re
import sys
from email.message import Message
from types import SimpleNamespace

import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.testclient import TestClient

from tests.acceptance.requests.test_holding_requests import serve  # noqa: F401
from tests.conftest import on_redis
from tests.support.command import fails, succeeds
from waitroom_mw import ConfigError, WaitingRoomMiddleware
from waitroom_mw.admin import Admin
from waitroom_mw.monitoring import AdaptiveCapacity, Alerts
from waitroom_mw.testing import RoomTester

TOKEN = "9f3b7c1e5a0d48627be1c4f09a3d5e71"
ADMIN, ROOM = "/_waitroom/admin/", "/_waitroom/admin/api/rooms/default"
OF_VISITS = re.compile(r"visit|heartbeat|complet|\baway\b|\bpolls\b|journey|stock|inside|retention", re.I)


@pytest.fixture
def open_api(where, stack):
    def open_api(**options):
        options = {"per": "request", "capacity": 1, "features": [Admin(token=TOKEN)], **where, **options}
        api = Starlette(routes=[Route("/{path:path}", lambda _: PlainTextResponse("ok"))])
        app = WaitingRoomMiddleware(api, paths=["/v1"], store_timeout=20, **options)
        return stack.enter_context(TestClient(app, headers={"authorization": f"Bearer {TOKEN}"}))

    return open_api


@pytest.mark.anyio
async def test_observing_shows_the_peak_over_all_workers_and_how_long_requests_took(serve):  # noqa: F811
    service = serve(capacity=2, observe=True)
    for number in range(4):
        await service.call(str(number), worker=number % 2)
        await service.has(number + 1, 0)
    for name, seconds, left in (("0", 0.25, 3), ("1", 0, 2), ("2", 0, 1), ("3", 2.75, 0)):
        service.clock.advance(seconds)
        service.api.finish(name)
        await service.has(left, 0)
    await asyncio.gather(*(call.status() for call in service.calls))
    await service.pass_time(0)
    seen = (await service.room.status()).observation
    assert (seen.inside, seen.peak, seen.visitors, seen.would_have_waited) == (0, 4, 4, 2)
    assert (seen.completed, seen.journey_p50, seen.journey_p99, seen.suggested_capacity) == (4, 0.25, 3, 4)
    await service.room.reset()
    assert (await service.room.status()).observation.peak == 0


@pytest.mark.anyio
async def test_adaptive_capacity_cuts_the_requests_of_a_slow_app(serve):  # noqa: F811
    service = serve(capacity=4, features=[AdaptiveCapacity(floor=1, ceiling=9)])
    await service.pass_time(0)
    for number in range(6):
        await service.call(str(number))
    await service.pass_time(10)
    status = await service.room.status()
    assert (status.capacity, status.ceiling) == (3, "adaptive")
    service.api.finish("0")
    await service.has(3, 2)


@pytest.mark.anyio
@on_redis
async def test_the_command_steers_requests_straight_on_redis(serve, where):  # noqa: F811
    service, at = serve(), ["--store", where["store"], "--namespace", where["namespace"]]

    async def run(*arguments, how=succeeds):
        text = await asyncio.to_thread(how, *arguments, *at)
        await service.pass_time(0)
        return text

    calls = [await service.call(name) for name in "abc"]
    text = await run("status")
    assert re.search(r"running +1 of 1\n.*\nwaiting +2\n", text)
    assert not OF_VISITS.search(text)
    await run("set", "capacity=2", "max_wait=5")
    await service.has(2, 1)
    assert "No request starts, and each is refused once it has waited 5 s." in await run("pause")
    assert "Waiting requests refused: 1." in await run("reset", "--yes")
    assert (await calls[2].status(), calls[2].json["detail"]) == (429, "reset")
    for command in (["inside"], ["visit", "K7M2-9QXA"], ["restock", "1"], ["set", "retention=1800"]):
        assert 'per="request"' in await run(*command, how=fails)
    assert re.search(r"most running at once +2", await run("set", "observe=on"))


@pytest.mark.parametrize("observe", [False, True])
def test_the_control_room_speaks_of_requests(open_api, observe):
    api = open_api(observe=observe)
    for _ in range(12):
        assert api.get("/v1/a").text == "ok"
    page = api.get(ADMIN).text
    assert all(it in page for it in ("Running", "App errors", 'name="max_wait"'))
    assert ("of 12 requests" in page) == observe
    assert not OF_VISITS.findall(re.sub("<[^>]*>", " ", page))
    status = api.get(ROOM).json()
    assert (status["per"], status["advice"], status["totals"]["completed"]) == ("request", [], 12)
    metrics = api.get(f"{ADMIN}metrics").text
    assert 'waitroom_completed_total{room="default"} 12.0' in metrics
    assert 'waitroom_gave_up_total{room="default"} 0.0' in metrics
    assert ('waitroom_observed_peak{room="default"} 1.0' in metrics) == observe
    assert "waitroom_away{" not in metrics


def test_the_api_refuses_what_is_about_visits(open_api):
    api = open_api()
    for method, path, fields in [
        ("GET", "inside", None),
        ("DELETE", "visits/K7M2-9QXA", {}),
        ("POST", "stock", {"units": 1}),
        ("POST", "clear-doubt", {}),
        ("PATCH", "settings", {"heartbeat": 5}),
    ]:
        answer = api.request(method, f"{ROOM}/{path}", json=fields)
        assert (answer.status_code, 'per="request"' in answer.json()["error"]) == (422, True)
    assert api.patch(f"{ROOM}/settings", json={"max_wait": 5}).json()["settings"]["max_wait"] == 5


def test_a_room_of_visits_is_not_offered_max_wait(open_api):
    api = open_api(per="visit")
    assert not re.search(r'max_wait\b|name="per"', api.get(ADMIN).text + api.get(ROOM).text)
    assert 'per="request"' in api.patch(f"{ROOM}/settings", json={"max_wait": 60}).json()["error"]


def test_the_tester_says_how_to_have_a_request_refused(open_api):
    api = open_api()
    tester = RoomTester(api.app)
    with pytest.raises(ConfigError, match=r"pause\(\).*max_waiting=0"):
        tester.fill()
    tester.pause()
    tester.set(max_waiting=0)
    assert api.get("/v1/a").json()["ran"] is False
    tester.resume()
    assert api.get("/v1/a").text == "ok"


@on_redis
def test_the_doctor_finds_a_room_of_requests(open_api, where, monkeypatch):
    api = open_api()

    def fetch(method, url, headers):
        answer, fields = api.request(method, url, headers=headers), Message()
        for name, value in answer.headers.multi_items():
            fields[name] = value
        return SimpleNamespace(status=answer.status_code, headers=fields, body=answer.content)

    monkeypatch.setattr(sys.modules["waitroom_mw.cli.doctor"], "fetch", fetch)
    at = ["--store", where["store"], "--namespace", where["namespace"]]
    assert "is gated by request, in default" in succeeds("doctor", "http://testserver/v1/a", *at)
    assert "is not gated" in fails("doctor", "http://testserver/other", *at)
    assert "shows only with --store" in succeeds("doctor", "http://testserver/v1/a")
    api.post(f"{ROOM}/close")
    assert "is gated by request" in succeeds("doctor", "http://testserver/v1/a")


@pytest.mark.anyio
async def test_the_default_alerts_are_quiet_until_requests_hang(serve):  # noqa: F811
    incidents = []
    service = serve(features=[Alerts(on_incident=incidents.append)])
    for number in range(150):  # for over ten minutes, with a request in the app at every reading
        call = await service.call(str(number))
        await service.has(1, 0)
        service.clock.advance(1)
        for worker in service.workers:
            await worker.tick()
        service.api.finish(str(number))
        assert await call.status() == 200
        service.clock.advance(4)
    assert incidents == []
    await service.call("hangs")
    await service.pass_time(30)
    assert [it.condition for it in incidents] == ["The app does not answer"]
