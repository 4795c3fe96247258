import json
import os
import subprocess
import sys

import httpx2
import pytest

from tests.conftest import on_redis
from tests.support.command import fails, succeeds, waitroom
from tests.support.processes import RedisServer, Uvicorn, eventually, free_port
from tests.support.shop import SECRET, TOKEN
from waitroom_mw.admin import Admin


@pytest.fixture
def app(store, tmp_path, where):
    """A real server, and how the command is told of it: Redis by its URL, the embedded store over HTTP."""
    options = {"store": store, "secret": SECRET, "namespace": where["namespace"], "capacity": 1}
    with Uvicorn(tmp_path, env={"WAITROOM_ADMIN_TOKEN": TOKEN}, **options) as server:
        over_http = ["--url", server.url, "--token", TOKEN]
        server.flags = ["--store", store, "--namespace", where["namespace"]] if store else over_http
        server.join = lambda: httpx2.post(f"{server.url}/_waitroom/default/join").json()
        yield server


def test_a_sale_is_steered_from_the_command_line(app):
    def run(*arguments, **options):
        return succeeds(*arguments, *app.flags, **options)

    visit = app.join()["ticket"].split(".")[1]
    assert "inside" in run("visit", visit)
    assert "(overrides 1800)" in run("set", "capacity=1,000", "Retention=10m", "poll-interval=2,15")
    assert "paused" in run("pause")
    assert app.join()["status"] == "wait"
    run("close", "Sold out")
    assert app.join()["message"] == "Sold out"
    run("resume")
    eventually(lambda: app.join()["status"] == "pass")
    run("revert", "retention")
    assert "retention=2" in fails("set", "retention=2", "capacity=5", *app.flags)
    assert "waitroom restock" in fails("set", "stock=+100", *app.flags)
    assert "did you mean 'poll_interval'" in fails("set", "pol_interval=2,15", *app.flags)
    assert "other languages get the one in de" in run("announce", "--in", "de", "Hallo")
    assert "other languages" not in run("announce", "--in", "de", "Hallo", "--in", "EN", "Hello")
    assert "NAME=VALUE" in fails("set", "capacity", "5", *app.flags)
    assert "no room 'shop'" in fails("pause", "--room", "shop", *app.flags)
    assert "--yes" in fails("reset", *app.flags)
    run("reset", input="y\n")
    status = json.loads(run("status", "--json"))
    assert (status["active"], status["overrides"]) == (0, {"capacity": 1, "poll_interval": [1, 10]})


def test_status_can_be_watched(app):
    app.join()
    command = [sys.executable, "-m", "waitroom_mw", "status", "--watch", "--json", *app.flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ) as watching:
        try:
            assert json.loads(watching.stdout.readline())["totals"]["joined"] == 1
            app.join()
            assert json.loads(watching.stdout.readline())["totals"]["joined"] == 2
        finally:
            watching.kill()


def test_doctor_passes_a_sound_deployment_and_leaves_no_visitor(app, store):
    report = succeeds("doctor", f"{app.url}/checkout", *(["--store", store] if store else []))
    assert "is gated" in report
    assert "takes a slot" not in report
    assert app.join()["status"] == "pass"
    error = fails("doctor", f"{app.url}/search".replace("//", "//shop:hunter2@"))
    assert f"{app.url}/search gave 200 and is not gated" in error


@on_redis
def test_doctor_finds_what_was_left_from_the_last_sale(app, store):
    app.join()
    assert "holds no room" in succeeds("doctor", "--namespace=other", WAITROOM_STORE=store)
    succeeds("close", "Sold out", *app.flags)
    report = succeeds("doctor", f"{app.url}/checkout", *app.flags)
    assert "note  the mode of default is closed" in report
    assert "Sold out" in report
    succeeds("admit-everyone", *app.flags)
    assert "everyone" in fails("doctor", *app.flags)


def test_doctor_finds_a_dangerous_or_missing_redis(tmp_path):
    with RedisServer(tmp_path, "--maxmemory-policy", "allkeys-lru") as redis:
        assert "allkeys-lru" in fails("doctor", WAITROOM_STORE=redis.url)
        assert "there is no room" in fails("status", WAITROOM_STORE=redis.url)
    assert "unavailable" in fails("doctor", "--store", redis.url)
    result = waitroom("status", "--store", redis.url.replace("//", "//:hunter2@"))
    assert result.returncode == 1
    assert "hunter2" not in result.stderr


def test_errors_say_what_is_missing(tmp_path):
    assert "--store" in fails("status")
    assert "cannot reach" in fails("status", "--url", f"http://127.0.0.1:{free_port()}", "--token", TOKEN)
    with Uvicorn(tmp_path, capacity=1) as server:
        assert "Admin feature" in fails("status", "--url", server.url, WAITROOM_ADMIN_TOKEN=TOKEN)


def test_a_new_secret_serves_as_a_token():
    secrets = {succeeds("secret").strip() for _ in range(2)}
    assert len(secrets) == 2
    Admin(token=secrets.pop())
