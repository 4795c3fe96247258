"""What each kind of request costs, beside a bare route, slowapi, and one Lua call a request."""

import httpx2

from tests.benchmarks.harness import BARE, Row, request

APP = "tests.benchmarks.room_apps:create"
TICKETS = 2000
BASELINE = "one Lua call a request"
JOIN, POLL, ALIVE = (f"/_waitroom/default/{action}" for action in ("join", "poll", "alive"))


def join(server, count=TICKETS):
    """The Cookie header of each new visitor."""
    with httpx2.Client(base_url=server.url, trust_env=False) as client:
        for _ in range(count):
            cookies = client.post(JOIN).headers.get_list("set-cookie")
            yield "Cookie: " + "; ".join(cookie.partition(";")[0] for cookie in cookies)
            client.cookies.clear()


def full_room(bench, **options):
    server = bench.serve(APP, capacity=1, retention=7200, **options)
    httpx2.get(server.url + "/checkout/hold", trust_env=False).raise_for_status()
    return server


def run(bench, **options):
    store = bench.redis.url
    bare, slowapi, lua = (bench.serve(APP, kind=kind, store=store) for kind in ("bare", "slowapi", "lua"))
    options["store"] = store
    inside = bench.serve(APP, capacity=TICKETS, idle_timeout=60, max_stay=3600, namespace="in", **options)
    line, door = (full_room(bench, namespace=name, **options) for name in ("line", "door"))
    waiters = list(join(line))
    holders = [f"{cookie}\r\nX-Account: {number}" for number, cookie in enumerate(join(inside))]

    def row(name, server, path, cookies, *headers, method="GET", refused=False):
        requests = [request(path, cookie, *headers, method=method) for cookie in cookies]
        return Row(name, server, requests.copy, refused)

    rows = [
        row(BARE, bare, "/checkout", holders),
        row("unprotected path", inside, "/about", holders),
        row("admitted request", inside, "/checkout", holders),
        row("heartbeat", inside, ALIVE, holders, method="POST"),
        row("poll", line, POLL, waiters, method="POST"),
        row("join, as JSON", door, JOIN, ["Cookie: other=1"], method="POST"),
        row(
            "join, with the wait page",
            door,
            "/checkout",
            ["Cookie: other=1"],
            "Accept: text/html",
            refused=True,
        ),
        row("slowapi", slowapi, "/checkout", holders),
        row(BASELINE, lua, "/checkout", holders),
    ]
    bench.compare("On Redis", rows, beside=BASELINE)

    bench.redis.do("CONFIG", "RESETSTAT")
    served = bench.wrk(rows[2], 2) * 2
    print(f"{served:,.0f} admitted requests, while all three rooms ran {bench.redis.scripts_run()} scripts")
