import asyncio
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import httpx2
import openai
import pytest

from tests.support.command import fails, succeeds
from tests.support.processes import Uvicorn
from waitroom_mw import ConfigError
from waitroom_mw.client import AsyncWaitingTransport, WaitingTransport, tickets

IN_LINE = {"Waitroom-Status": "wait", "Retry-After": "1"}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Uvicorn(tmp_path_factory.mktemp("api"), "tests.support.counting_api:app") as server:
        yield server.url


def client_for(url, library=httpx2, timeout=5, **options):
    transport = WaitingTransport(library.HTTPTransport(), **options)
    return library.Client(base_url=url, transport=transport, timeout=timeout)


def control(url, room, action):
    httpx2.get(f"{url}/control/{room}/{action}").raise_for_status()


def runs(url, name):
    return httpx2.get(f"{url}/runs", params={"name": name}).json()


@pytest.fixture(params=["visits", "requests"])
def paused(request, url):
    """A room that admits nobody until it is resumed."""
    control(url, "visits", "reset")  # an earlier test's visitor still has the slot
    control(url, request.param, "pause")
    yield request.param
    control(url, request.param, "resume")


@pytest.mark.parametrize("library", [httpx2, httpx])
def test_a_streamed_write_waits_its_turn_and_runs_once(url, paused, library):
    told, name = [], uuid.uuid4().hex

    def on_wait(waiting):
        told.append(waiting)
        control(url, paused, "resume")

    with client_for(url, library, timeout=0.9, on_wait=on_wait) as client:  # less than the room holds it
        response = client.post(f"/{paused}?name={name}", content=iter([b"one ", b"two"]))
    assert (response.json()["body"], runs(url, name)) == ("one two", 1)
    assert told[0].status == "wait"
    assert told[0].position >= 1


@pytest.mark.anyio
async def test_an_async_client_waits_too(url, paused):
    async def body():
        yield b"one "
        yield b"two"

    async def on_wait(waiting):
        await asyncio.to_thread(control, url, paused, "resume")

    async with httpx2.AsyncClient(transport=AsyncWaitingTransport(on_wait=on_wait)) as client:
        response = await client.post(f"{url}/{paused}?name=async-{paused}", content=body())
    assert response.json() == {"body": "one two", "runs": 1, "data": []}


def test_openai_waits_with_it(url, paused):
    transport = WaitingTransport(on_wait=lambda waiting: control(url, paused, "resume"))
    http_client = httpx2.Client(transport=transport)
    with openai.OpenAI(base_url=f"{url}/{paused}", api_key="k", http_client=http_client, max_retries=0) as ai:
        answer = ai.chat.completions.create(model="slow", messages=[])
    assert json.loads(answer.body)["model"] == "slow"


def test_a_client_that_asks_for_html_waits_too(url, paused):
    with client_for(url, on_wait=lambda waiting: control(url, paused, "resume")) as client:
        assert client.get(f"/{paused}", headers={"Accept": "text/html"}).json()["data"] == []


def test_a_stream_too_long_to_copy_gets_the_refusal_and_is_never_sent_in_part(url, paused):
    with client_for(url, max_body=3) as client:
        response = client.post(f"/{paused}?name=long", content=iter([b"one ", b"two"]))
    assert (response.status_code, response.json()["status"], runs(url, "long")) == (429, "wait", 0)


@pytest.mark.parametrize("room", ["closing", "shut"])
def test_a_room_that_closes_ends_the_wait(url, room):
    control(url, room, "pause")
    with client_for(url, on_wait=lambda waiting: control(url, room, "close")) as client:
        response = client.post(f"/{room}?name={room}")
    assert (response.status_code, response.json()["status"], runs(url, room)) == (429, "closed", 0)


def test_neither_the_apps_own_429_nor_a_timeout_is_retried(url):
    with client_for(url, timeout=0.5, max_wait=0) as client:
        assert client.post("/requests?name=busy&busy=1").status_code == 429
        with pytest.raises(httpx2.ReadTimeout):
            client.post("/requests?name=slow&takes=1")
    assert (runs(url, "busy"), runs(url, "slow")) == (1, 1)


def test_each_room_gets_its_own_ticket_without_cookies(url):
    with client_for(url, on_wait=lambda waiting: pytest.fail("it waited behind itself")) as client:
        for path in ("/first/a", "/second/a", "/first/b", "/second/b", "/first/a"):
            assert client.get(path).status_code == 200
            client.cookies.clear()
        assert client.post("/_waitroom/second/complete").json()["reason"] == "completed"


def test_calls_side_by_side_share_one_visit(url):
    with client_for(url) as client, ThreadPoolExecutor(4) as pool:
        assert [it.status_code for it in pool.map(client.get, ["/third"] * 4)] == [200] * 4


def test_a_ticket_stays_with_its_origin_and_old_ones_make_way(monkeypatch):
    monkeypatch.setattr(tickets, "MOST_ROOMS", 2)
    seen = []

    def server(request):
        seen.append((request.url.host, request.headers.get("waitroom-ticket")))
        if len(seen) > 1:
            return httpx2.Response(200, headers={"Waitroom-Ticket": request.url.host})
        answer = {"ticket": "t", "ttl": 0.1, "poll_url": "http://elsewhere.test/poll"}
        return httpx2.Response(429, headers=IN_LINE, json=answer)

    with httpx2.Client(transport=WaitingTransport(httpx2.MockTransport(server))) as client:
        for host in "abaca" + "b":
            client.get(f"http://{host}/")
    assert seen == [("a", None), ("a", "t"), ("b", None), ("a", "a"), ("c", None), ("a", "a"), ("b", None)]


def test_polls_that_keep_failing_end_in_the_requests_own_error():
    paths = []

    def server(request):
        paths.append(request.url.path)
        if len(paths) > 1:
            raise httpx2.ConnectError("down")
        return httpx2.Response(429, headers=IN_LINE, json={"ticket": "t", "ttl": 0.1, "poll_url": "/poll"})

    client = httpx2.Client(transport=WaitingTransport(httpx2.MockTransport(server)))
    with pytest.raises(httpx2.ConnectError):
        client.post("http://shop.test/buy")
    assert paths == ["/buy", *["/poll"] * 5, "/buy"]


def test_a_transport_of_the_wrong_library_is_named(url):
    with httpx.Client(transport=WaitingTransport()) as client, pytest.raises(ConfigError, match="httpx's"):
        client.get(url)


def test_loadtest_sends_one_request_for_each_visitor_at_a_room_of_requests(url):
    crowd = ("--visitors", 8, "--arrival", 0, "--give-up", 0, "--per", "request", "--body", "{}", "--json")
    report = json.loads(succeeds("loadtest", f"{url}/requests?name=crowd&takes=0.2", *crowd))
    assert (report["admitted"], report["completed"], report["errors"], runs(url, "crowd")) == (8, 8, 0, 8)
    assert report["wait"]["max"] >= 1.6
    assert "--per request" in fails("loadtest", f"{url}/requests")


def test_loadtest_calls_no_handlers_time_a_wait(url):
    printed = succeeds("loadtest", f"{url}/requests?name=one", "--visitors=1", "--arrival=0", "--per=request")
    assert "Time to the first byte" in printed
    assert not any(label in printed for label in ("Wait", "Longest line", "Stay", "Polls"))
