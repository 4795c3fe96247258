import asyncio
import logging
from types import SimpleNamespace

import pytest

from tests.conftest import on_embedded, on_redis
from tests.support.api import Api, Call, until
from tests.support.shop import HTML
from waitroom_mw import ConfigError, Room, WaitingRoomMiddleware
from waitroom_mw.errors import StoreUnavailableError
from waitroom_mw.journal import Journal
from waitroom_mw.runtime.backend import sharing_memory
from waitroom_mw.sale import AddressLimit, Stock
from waitroom_mw.web.read import held

pytestmark = pytest.mark.anyio


class Service:
    """Two workers in front of one Api."""

    def __init__(self, where, options):
        self.api, self.clock, self.calls = Api(), where["clock"], []
        options = {"paths": ["/v1"], "capacity": 1, "per": "request", "store_timeout": 20, **where, **options}
        with sharing_memory({}):
            self.workers = [WaitingRoomMiddleware(self.api, **options) for _ in range(2)]
        self.room = self.workers[0].rooms["default"]

    async def call(self, name, caller="ann", worker=0, **options):
        """Make a request, and return once it runs, waits or is answered."""
        joined = (await self.room.status()).totals.joined
        self.calls.append(call := Call(self.workers[worker], name, caller, **options))

        async def has_arrived():
            return (
                call.task.done()
                or name in self.api.started
                or (await self.room.status()).totals.joined > joined
            )

        await until(has_arrived)
        return call

    async def has(self, active, waiting):
        async def is_so():
            status = await self.room.status()
            return (status.active, status.waiting, len(self.api.running)) == (active, waiting, active)

        await until(is_so)

    async def serve(self, count):
        """Answer so many requests, one after the other, and return the order in which all have started."""
        for _ in range(count):
            await until(lambda: self.api.running)
            self.api.finish(name := next(iter(self.api.running)))
            await until(lambda: name not in self.api.running)
        return self.api.started

    async def pass_time(self, seconds):
        """Move the clock on, in steps within which both workers renew their leases."""
        for step in [5] * (seconds // 5) + [seconds % 5]:
            self.clock.advance(step)
            for worker in self.workers:
                await worker.tick()


@pytest.fixture
async def serve(where, monkeypatch):
    monkeypatch.setattr("waitroom_mw.queue.slots.worker.TICK", 0.01)
    monkeypatch.setattr("waitroom_mw.middleware.require_one_process", lambda namespace: None)
    services = []
    yield lambda **options: services.append(Service(where, options)) or services[-1]
    for service in services:
        for call in service.calls:
            call.task.cancel()
        await asyncio.gather(*(call.task for call in service.calls), return_exceptions=True)
        await service.has(0, 0)
        for worker in service.workers:
            await worker._stop()


async def test_capacity_counts_the_requests_of_one_client_over_all_workers(serve):
    service = serve(capacity=2)
    calls = [await service.call(str(number), worker=number % 2) for number in range(7)]
    await service.has(2, 5)
    assert sorted(await service.serve(7)) == list("0123456")
    assert [await call.status() for call in calls] == [200] * 7
    assert service.api.most == 2
    assert calls[0].headers == {}
    totals = (await service.room.status()).totals
    assert (totals.joined, totals.admitted, totals.completed, totals.gave_up) == (7, 7, 7, 0)


async def test_a_release_wakes_another_worker_though_no_time_passes(serve):
    service = serve()
    await service.call("here")
    await service.call("there", worker=1)
    service.api.finish("here")
    await until(lambda: "there" in service.api.running)


async def test_callers_take_turns_and_each_keeps_their_order(serve):
    service = serve()
    for name in ("a1", "a2", "a3", "a4", "b1", "b2", "c1"):
        await service.call(name, caller=name[0], worker=int(name[1]) % 2)
    assert await service.serve(7) == ["a1", "b1", "c1", "a2", "b2", "a3", "a4"]


async def test_a_slot_goes_to_the_caller_with_the_fewest_requests_in_the_app(serve):
    service = serve(capacity=2)
    for name in ("a1", "b1", "a2", "b2"):
        await service.call(name, caller=name[0])
    service.api.finish("b1")
    await until(lambda: len(service.api.started) == 3)
    assert service.api.started[-1] == "b2"


@pytest.mark.parametrize(
    ("option", "ann", "bob"),
    [
        (None, {"headers": {"x-api-key": "1"}}, {"headers": {"x-api-key": "2"}}),
        (None, {"client": ("192.0.2.1", 1)}, {"client": ("192.0.2.2", 1)}),
        ("X-Tenant", {"headers": {"x-tenant": "1"}}, {"headers": {"x-tenant": "2"}}),
        (lambda request: request.query_params["t"], {"query_string": b"t=1"}, {"query_string": b"t=2"}),
    ],
)
async def test_a_caller_is_a_credential_an_address_or_what_the_app_says(serve, option, ann, bob):
    service = serve(caller=option)
    for name, sent in (("a1", ann), ("a2", ann), ("b1", bob)):
        await service.call(name, caller=None, **sent)
    assert await service.serve(3) == ["a1", "b1", "a2"]


@on_redis
async def test_only_a_digest_of_a_credential_is_stored(serve, redis_server, where):
    service = serve()
    for name in "12":
        await service.call(name, caller="hunter2")
    (key,) = redis_server.do("KEYS", f"{where['namespace']}*slots-requests")
    stored = repr(redis_server.do("HGETALL", key))
    assert len(stored) > 88
    assert "hunter2" not in stored


async def test_a_request_that_waited_too_long_is_refused_and_its_ticket_keeps_its_order(serve):
    service = serve(max_wait=10)
    await service.call("first")
    await service.pass_time(4)
    await service.serve(1)
    await service.call("slow")
    early = await service.call("early", "bob")
    await service.pass_time(6)
    await service.call("late", "cid")
    await service.pass_time(5)
    assert await early.status() == 429
    assert early.json.items() >= {"status": "wait", "detail": "max_wait", "ran": False}.items()
    assert early.headers["retry-after"] == "4"  # for one request of 4 s
    ticket = {"waitroom-ticket": early.headers["waitroom-ticket"]}
    await service.call("stolen", "dan", headers=ticket)
    await service.call("again", "bob", headers=ticket)
    assert await service.serve(4) == ["first", "slow", "again", "late", "stolen"]


async def test_those_who_waited_too_long_are_asked_back_in_their_order(serve):
    service = serve(max_wait=10)
    await service.call("first")
    await service.pass_time(4)
    await service.serve(1)
    await service.call("slow")
    calls = []
    for name in "abc":
        calls.append(await service.call(name))
        await service.pass_time(1)
    await service.pass_time(6)
    told = []
    for call in calls:
        await service.pass_time(1)
        assert await call.status() == 429
        told.append((call.json["position"], call.headers["retry-after"]))
    assert told == [(1, "4"), (3, "11"), (4, "18")]  # 8 s apart, for two workers and requests of 4 s


async def test_in_a_full_line_the_heaviest_callers_newest_request_gives_way(serve):
    service = serve(max_waiting=2)
    calls = {
        name: await service.call(name, name[0], worker=name == "a3")
        for name in ("a1", "a2", "a3", "b1", "c1")
    }
    for name in ("a3", "c1"):
        assert (await calls[name].status(), calls[name].json["detail"]) == (429, "max_waiting")
    assert await service.serve(3) == ["a1", "b1", "a2"]


@pytest.mark.parametrize("pieces", [1, 40])
async def test_a_request_whose_client_has_hung_up_never_runs(serve, pieces):
    service = serve()
    await service.call("first")
    (await service.call("gone", pieces=[bytes(20_000)] * pieces)).hang_up()
    await service.call("last")
    assert await service.serve(2) == ["first", "last"]


async def test_waiting_bodies_take_bounded_memory_and_arrive_whole(serve, monkeypatch):
    monkeypatch.setattr(held, "ALL_WAITING", 100_000)
    service, pieces = serve(), [bytes([number]) * 20_000 for number in range(50)]
    await service.call("first")
    calls = [await service.call("a", pieces=pieces)]
    await until(lambda: calls[0].unread.qsize() == 46)
    calls += [await service.call(name, pieces=pieces) for name in "bc"]
    await until(lambda: [50 - call.unread.qsize() for call in calls] == [4, 1, 0])
    await service.serve(4)
    assert {service.api.bodies[name] for name in "abc"} == {b"".join(pieces)}


async def test_a_worker_tells_the_store_of_its_requests_within_the_quiet_second(serve, monkeypatch):
    service = serve()
    await service.has(0, 0)

    async def fail(call):
        raise StoreUnavailableError("down")

    with monkeypatch.context() as outage:
        outage.setattr(service.room.line.slots.worker(), "_store", SimpleNamespace(run=fail))
        service.calls.append(Call(service.workers[0], "alone", "ann"))
        await until(lambda: service.api.running)
    service.clock.advance(0.5)
    await service.has(1, 0)


async def test_a_handler_that_raises_frees_its_slot(serve):
    service = serve()
    failing, _ = await service.call("failing"), await service.call("next")
    service.api.finish("failing", ValueError("out of tokens"))
    with pytest.raises(ValueError, match="out of tokens"):
        await failing.task
    await until(lambda: "next" in service.api.running)


async def test_max_stay_frees_the_slot_of_a_request_but_not_of_a_websocket(serve):
    service = serve(capacity=2, max_stay=10)
    await service.call("socket", type="websocket", method=None, pieces=())
    for name in ("hung", "next", "last"):
        await service.call(name)
    await service.pass_time(11)
    await until(lambda: "next" in service.api.running)
    status = await service.room.status()
    assert (status.active, status.waiting, status.totals.cut_off) == (2, 1, 1)


@pytest.mark.parametrize("stall", [{"reads": False}, {"whole": False}])
async def test_a_client_that_stops_reading_or_sending_loses_its_slot(serve, stall, caplog):
    service = serve()
    stalled, _ = await service.call("stalled", **stall), await service.call("next")
    if "reads" in stall:
        service.api.finish("stalled")
        await until(lambda: len(stalled.sent) == 2)
    await service.pass_time(21)
    await stalled.task
    assert "idle_timeout" in caplog.text
    await until(lambda: "next" in service.api.running)
    assert service.api.most == 1


async def test_an_operator_pauses_widens_and_closes_the_room(serve):
    service = serve()
    await service.room.pause()
    calls = [await service.call(name) for name in "abc"]
    await service.has(0, 3)
    await service.room.resume()
    await service.has(1, 2)
    await service.room.set(capacity=2)
    await service.has(2, 1)
    await service.room.close("Back at noon")
    for call in (calls[2], await service.call("d")):
        assert await call.status() == 429
        assert call.json.items() >= {"status": "closed", "message": "Back at noon", "ran": False}.items()


async def test_with_no_time_to_wait_a_free_slot_is_still_given(serve):
    service = serve(max_wait=0)
    await service.call("first")
    assert await (await service.call("second")).status() == 429
    assert service.api.started == ["first"]


async def test_a_reset_refuses_those_who_wait_and_nobody_who_comes_after_it(serve):
    service = serve()
    await service.call("first")
    before = await service.call("before")
    await service.room.reset()
    await service.call("after")
    assert (await before.status(), before.json["detail"]) == (429, "reset")
    assert await service.serve(2) == ["first", "after"]


async def test_observing_counts_requests_and_holds_none_back(serve):
    service = serve(observe=True)
    for name in "abc":
        await service.call(name)
    await service.has(3, 0)
    await service.room.set(observe=False)
    await service.call("d")
    await service.has(3, 1)


async def test_a_bypassed_request_and_a_preflight_take_no_slot(serve):
    service = serve(bypass=lambda request: "staff" in request.headers)
    await service.call("first")
    await service.call("staff", headers={"staff": "1"})
    asking = {"origin": "https://app.example", "access-control-request-method": "POST"}
    await service.call("preflight", method="OPTIONS", headers=asking)
    assert (len(service.api.running), (await service.room.status()).active) == (3, 1)


async def test_a_browser_gets_the_wait_page_and_is_then_held_behind_it(serve):
    service = serve()
    await service.call("first")
    blank = await service.call("page", None, method="GET", headers=HTML)
    await service.pass_time(3)
    assert (await blank.status(), blank.headers["refresh"]) == (429, "1")
    assert b"<!doctype html>" in blank.sent[1]["body"]
    cookie = {"cookie": blank.headers["set-cookie"].partition(";")[0]}
    reload = await service.call("page", None, method="GET", headers=HTML | cookie)
    await service.pass_time(30)
    await service.serve(2)
    assert await reload.status() == 200
    assert "Max-Age=0" in reload.headers["set-cookie"]


@pytest.mark.parametrize(
    "options",
    [
        {"features": [Stock(5)]},
        {"features": [AddressLimit(tickets=5)]},
        {"features": [Journal()]},
        {"complete_on": ["/v1/done"]},
        {"admit_per_minute": 60},
        {"per": "visit", "max_wait": 5},
        {"per": "visit", "caller": "X-Tenant"},
    ],
)
def test_what_makes_no_sense_is_refused_at_the_start(options):
    with pytest.raises(ConfigError, match='per="request"'):
        WaitingRoomMiddleware(
            Api(), **{"paths": ["/v1"], "capacity": 1, "per": "request", "store": "memory", **options}
        )


def test_a_feature_can_serve_the_room_of_visits_beside_one_of_requests():
    rooms = [Room("api", paths=["/v1"], capacity=1, per="request"), Room("shop", paths=["/buy"], capacity=1)]
    middleware = WaitingRoomMiddleware(
        Api(), rooms=rooms, store="memory", features=[Stock(5, rooms=["shop"])]
    )
    assert [room.line.settings.stock for room in middleware.rooms.values()] == [None, 5]


@on_embedded
def test_a_room_of_visits_says_once_that_its_traffic_looks_like_an_apis(open_shop, caplog):
    shop = open_shop()
    with caplog.at_level(logging.WARNING):
        for _ in range(5):
            shop.visitor().post("/checkout", HTML)
        assert 'per="request"' not in caplog.text
        for _ in range(8):
            shop.visitor().get("/checkout", {"authorization": "Bearer key"})
    assert caplog.text.count('per="request"') == 1
