"""Our engine for Django's sessions, beside Django's own `db` and `cache` engines."""

import json
import os
import sys
from unittest import mock

import httpx2

from tests.benchmarks.harness import APP_CORE, BARE, Row, request
from tests.benchmarks.sessions import start_postgres
from tests.support.processes import Process, free_port

APP = "tests.benchmarks.django_app"
SESSIONS = 200
CONNECTIONS = 8  # Django takes so long over more that one round's backlog would run into the next round
DB, CACHE = "`db` on PostgreSQL", "`cache` on Redis"
KINDS = {BARE: "bare", DB: "db", CACHE: "cache", "ours": "ours"}


def serve_wsgi(bench, **options):
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "gunicorn",
        "--threads",
        4,
        "--bind",
        f"127.0.0.1:{port}",
        f"{APP}:wsgi()",
    ]
    pinned = ["taskset", "-c", APP_CORE, *command]
    return bench.stack.enter_context(Process(pinned, bench.folder, port, {"OPTIONS": json.dumps(options)}))


def serve_asgi(bench, **options):
    server = bench.serve(f"{APP}:asgi", **options)
    for thread in os.listdir(f"/proc/{server.process.pid}/task"):
        os.sched_setaffinity(int(thread), {APP_CORE})
    return server


def log_in(server):
    with httpx2.Client(base_url=server.url, trust_env=False, timeout=60) as client:
        for _ in range(SESSIONS):
            cookies = client.get("/log_in").raise_for_status().cookies
            yield "Cookie: " + "; ".join(f"{name}={value}" for name, value in cookies.items())
            client.cookies.clear()


@mock.patch("tests.benchmarks.harness.CONNECTIONS", CONNECTIONS)
def run(bench):
    postgres = start_postgres(bench)
    options = {
        name: {"kind": kind, "url": postgres if kind == "db" else bench.redis.url}
        for name, kind in KINDS.items()
    }
    wsgi = {name: serve_wsgi(bench, **options[name]) for name in KINDS}
    cookies = {name: list(log_in(server)) for name, server in wsgi.items() if name != BARE}
    cookies[BARE] = cookies["ours"]
    asgi = {name: serve_asgi(bench, **options[name]) for name in KINDS}

    def rows(servers, suffix, views):
        for name, server in servers.items():
            paths = [f"/{'bare' if name == BARE else view}{suffix}" for view in views]
            requests = [
                request(paths[(number + lap) % len(paths)], cookie)
                for lap in range(len(paths))
                for number, cookie in enumerate(cookies[name])
            ]
            yield Row(name, server, requests.copy)

    for server, servers, suffix in (("WSGI", wsgi, ""), ("ASGI", asgi, "_async")):
        for load, views in (("reads", ["read"]), ("10% writes", ["write", *9 * ["read"]])):
            bench.compare(f"{server}, {load}", rows(servers, suffix, views), base=DB, beside=CACHE)
