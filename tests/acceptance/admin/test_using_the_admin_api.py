import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from tests.conftest import on_embedded, on_redis
from tests.support.processes import RedisServer
from tests.support.shop import HTML, PAGE, READ_TOKEN, TOKEN, build_app
from waitroom_mw import ConfigError
from waitroom_mw.admin import Admin

ADMIN = "/_waitroom/admin/"


@pytest.fixture
def shop_with_admin(open_shop, clock):
    async def slow(request):
        clock.advance(0.2)
        return Response(status_code=int(request.query_params.get("status", 200)))

    async def brotli(request):
        return HTMLResponse(PAGE, headers={"content-encoding": "x-unknown"})

    app = build_app(Route("/checkout/slow", slow), Route("/checkout/packed", brotli))
    return lambda **options: open_shop(app, features=[Admin(token=TOKEN, read_token=READ_TOKEN)], **options)


@pytest.mark.parametrize("token", [None, "", "   ", "hunter2", "a" * 40, 12345678901234567890])
def test_a_missing_or_weak_token_is_refused_and_not_shown(token):
    with pytest.raises(ConfigError, match=r"^token is (missing|weak)") as error:
        Admin(token=token)
    assert "hunter2" not in str(error.value)


@on_embedded
def test_without_the_feature_there_are_no_routes(open_shop):
    assert open_shop().admin("GET").status_code == 404


@on_embedded
def test_only_a_token_gets_in_and_the_routes_are_never_gated(shop_with_admin):
    shop = shop_with_admin(paths=["/"])
    shop.joined(2)
    for path in ("", "api/rooms", "api/rooms/default", "metrics", "nothing"):
        assert shop.visitor().get(ADMIN + path).status_code == 401
    assert shop.visitor().get(ADMIN, HTML).status_code == 401
    assert shop.admin("POST", "pause", token=TOKEN + "x").status_code == 401
    answer = shop.admin("GET", token=READ_TOKEN).json()
    assert (answer["active"], answer["waiting"], answer["away"], answer["mode"]) == (1, 1, 0, "open")
    assert answer["settings"]["poll_interval"] == [1, 10]
    assert shop.admin("POST", "pause", token=READ_TOKEN).status_code == 403
    assert shop.admin("GET", "/api/rooms/other").status_code == 404


@on_embedded
def test_the_right_token_works_whatever_strangers_have_guessed(shop_with_admin):
    shop = shop_with_admin()
    operator = shop.visitor()
    operator.post(ADMIN + "sign-in", data={"token": f" {TOKEN}\n"})
    assert [shop.admin("GET", token=n).status_code for n in range(12)] == [401] * 10 + [429] * 2
    assert shop.admin("GET", token="wrong").headers["retry-after"] == "5"
    assert shop.admin("GET").status_code == 200
    assert shop.visitor().post(ADMIN + "sign-in", data={"token": TOKEN}).status_code == 303
    assert operator.get(ADMIN + "api/rooms").status_code == 200
    shop.clock.advance(5)
    assert shop.admin("GET", token="wrong").status_code == 401


@on_embedded
def test_a_sign_in_serves_only_this_site_and_ends(shop_with_admin):
    shop = shop_with_admin()
    operator, pause = shop.visitor(), ADMIN + "api/rooms/default/pause"
    assert operator.post(ADMIN + "sign-in", data={"token": "wrong"}).status_code == 401
    cookie = operator.post(ADMIN + "sign-in", data={"token": TOKEN}).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert TOKEN not in cookie
    for foreign in ({"origin": "https://evil.example"}, {"sec-fetch-site": "same-site"}):
        assert operator.post(pause, foreign).status_code == 403
    assert operator.post(pause, {"sec-fetch-site": "same-origin"}).json()["mode"] == "paused"
    shop.clock.advance(12 * 3600)
    assert operator.post(pause).status_code == 401


def test_the_api_steers(shop_with_admin):
    shop = shop_with_admin()
    holder, waiter = shop.joined(2)
    answer = shop.admin("PATCH", "settings", json={"capacity": 2, "idle_timeout": [8, 30]}).json()
    assert answer["overrides"] == {"capacity": 1, "idle_timeout": [6, 20]}
    assert shop.admin("DELETE", "settings/capacity").json()["capacity"] == 1
    for call, mode in [("pause", "paused"), ("admit-everyone", "everyone"), ("resume", "open")]:
        assert shop.admin("POST", call).json()["mode"] == mode
    assert shop.admin("POST", "announce", json={"message": "Hello"}).json()["message"] == "Hello"
    visit = "visits/" + holder.first["ticket"].split(".")[1]
    assert shop.admin("GET", visit).json()["state"] == "inside"
    assert shop.admin("DELETE", visit).json()["state"] == "removed"
    assert shop.admin("POST", "reset").json()["changes"][-1]["what"] == "reset"
    assert waiter.poll()["reason"] == "reset"


@on_embedded
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"capacity": 5, "retention": 3}', "retention=3"),
        ('{"capacity": "5"}', "capacity='5'"),
        ('{"capacity": true}', "capacity=True"),
        ('{"max_stay": NaN}', "max_stay=nan"),
        ('{"self": 1}', "unknown setting"),
        ('{"paths": ["/"]}', "unknown setting"),
        ("[1]", "JSON object"),
        ("{", "neither JSON"),
        ("[" * 8000, "neither JSON"),
        (" " * 9000, "8,192"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_patch_is_422_and_changes_nothing(shop_with_admin, body, cause):
    shop = shop_with_admin()
    response = shop.admin("PATCH", "settings", content=body)
    assert response.status_code == 422
    assert cause in response.json()["error"]
    assert shop.status().overrides == {}


def scrape(shop):
    families = text_string_to_metric_families(shop.admin("GET", "/metrics", token=READ_TOKEN).text)
    return {(it.name, it.labels.get("le")): it.value for family in families for it in family.samples}


def test_rates_latency_and_errors_are_measured(shop_with_admin):
    shop = shop_with_admin(capacity=3)
    shop.tick()
    crowd = shop.joined(6)
    for status in (200, 200, 404, 503):
        crowd[0].get(f"/checkout/slow?status={status}")
    shop.pass_time(29.2, staying=crowd)
    shop.tick()
    minute = shop.admin("GET").json()["last_minute"]
    assert (minute["arrivals_per_minute"], minute["admissions_per_minute"]) == pytest.approx((12, 6))
    assert minute["error_rate"] == 0.25
    assert minute["latency_median"] == pytest.approx(0.2, rel=0.25)
    metrics = scrape(shop)
    assert [metrics["waitroom_app_latency_seconds_bucket", le] for le in ("0.1", "0.25")] == [0, 3]
    assert (metrics["waitroom_app_errors_total", None], metrics["waitroom_waiting", None]) == (1, 3)


@on_redis
def test_any_worker_gives_the_whole_rooms_metrics(shop_with_admin):
    workers = shop_with_admin(capacity=2), shop_with_admin(capacity=2)
    for worker in workers:
        assert worker.visitor().enters("/checkout/slow")
        worker.tick()
    assert scrape(workers[0]) == scrape(workers[1])
    assert scrape(workers[0])["waitroom_app_latency_seconds_count", None] == 2


@on_redis
def test_an_outage_is_reported(shop_with_admin, tmp_path):
    with RedisServer(tmp_path) as redis:
        shop = shop_with_admin(store=redis.url)
    assert shop.admin("POST", "pause").status_code == 503
    assert "out of reach" in shop.admin("GET", "/").text
    assert scrape(shop) == {("waitroom_store_up", None): 0}


def advice(shop):
    shop.tick()
    return " ".join(each["text"] for each in shop.admin("GET").json()["advice"])


def test_advice_on_the_stay(shop_with_admin):
    shop = shop_with_admin(capacity=11, max_stay=60)
    slowest, *others = shop.joined(11)
    assert not advice(shop)
    shop.pass_time(54, staying=[slowest, *others])
    for visitor in others:
        visitor.complete()
    assert advice(shop) == (
        "max_stay=60 cuts off 0% of journeys (0 of 10). 99% fit into 54 s, which suggests max_stay=84. "
        "The least is 84, from the mean journey plus 30 s."
    )
    shop.pass_time(30, staying=[slowest])
    assert "cuts off 9.1% of journeys (1 of 11). They never complete" in advice(shop)
    assert "try max_stay=120" in advice(shop)

    shop.run(shop.room.set, max_stay=300)
    slowest, *others = shop.joined(11)
    for visitor in others:
        visitor.complete()
    shop.pass_time(150, staying=[slowest], step=5)
    slowest.complete()
    assert advice(shop).endswith("(0 of 11). 99% fit into 2 min 30 s, which suggests max_stay=150.")


def test_advice_on_completion_heartbeats_and_retention(shop_with_admin):
    shop = shop_with_admin(capacity=10, retention=60)
    shop.tick()
    for path in ["/checkout/packed", *9 * ["/checkout"]]:
        shop.visitor().get(path, HTML)
    shop.clock.advance(20)
    shop.run(shop.room.set, capacity=1)
    shop.joined(30)
    text = advice(shop)
    assert "Is complete() ever called?" in text
    assert "/checkout/packed sends no heartbeat, because it is compressed" in text
    assert "10 pages sent no heartbeat" in text
    assert "Set retention=1800" in text
