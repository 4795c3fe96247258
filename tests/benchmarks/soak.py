"""Ten minutes of joins, polls and admitted requests on Redis, with the worker's memory each minute."""

from tests.benchmarks.harness import Row, request
from tests.benchmarks.probe import resident
from tests.benchmarks.room import ALIVE, APP, JOIN, POLL, TICKETS, join

MINUTES = 10


def run(bench):
    server = bench.serve(APP, store=bench.redis.url, capacity=TICKETS, max_stay=60, retention=15)
    print("| minute | requests/s | worker, MB | Redis, MB |\n|--:|--:|--:|--:|")
    for minute in range(1, MINUTES + 1):
        requests = [
            request(path, cookie if path != JOIN else "Cookie: other=1", method="POST")
            for cookie in join(server, 2 * TICKETS, come_back=True)
            for path in (JOIN, POLL, POLL, ALIVE, "/checkout")
        ]
        rate = bench.wrk(Row("soak", server, requests.copy, refused=None), 55)
        sizes = resident(server.process.pid), bench.redis.do("INFO", "memory")["used_memory"]
        print(f"| {minute} | {rate:,.0f} | {sizes[0] / 1e6:.1f} | {sizes[1] / 1e6:.0f} |", flush=True)
