"""Lines of ten thousand to a million, really loaded into Redis and into the embedded store."""

import time

import httpx2

from tests.benchmarks.harness import Row, request
from tests.benchmarks.room import POLL, full_room

SIZES = (10_000, 100_000, 1_000_000)
TICKETS = 5000


class Crowd:
    """One worker, and a line that tests/benchmarks/probe.py fills from inside it."""

    def __init__(self, bench, size, **options):
        self.size = size
        options["max_polls"] = 10_000_000  # so that no TTL is stretched, and every length polls alike
        self.server = full_room(bench, probe=True, namespace=f"of{size}", max_waiting=2 * size, **options)
        self.empty = self.ask("report")["memory"]

    def ask(self, what, **query):
        return httpx2.get(
            f"{self.server.url}/probe/{what}", params=query, timeout=600, trust_env=False
        ).json()

    def fill(self):
        cookies = self.ask("fill", size=self.size, tickets=TICKETS)
        self.polls = [request(POLL, f"Cookie: {cookie}", method="POST") for cookie in cookies]
        self.row = Row(f"{self.size:,}", self.server, self.polls.copy)


def slowest_script(redis):
    """Milliseconds, since the last call."""
    entries = redis.do("SLOWLOG", "GET", -1)
    redis.do("SLOWLOG RESET")
    return max((entry[2] for entry in entries), default=0) / 1000


def redis_cpu(redis):
    cpu = redis.do("INFO", "cpu")
    return cpu["used_cpu_sys"] + cpu["used_cpu_user"]


def measure(bench, store):
    redis, crowds, costs = bench.redis, [Crowd(bench, size, store=store) for size in SIZES], []
    redis.do("CONFIG", "SET", "slowlog-log-slower-than", 500, "slowlog-max-len", 100_000)
    for crowd in crowds:
        before = redis.do("INFO", "memory")["used_memory"]
        crowd.fill()
        place = (redis.do("INFO", "memory")["used_memory"] - before) / crowd.size
        slowest_script(redis)
        before = redis_cpu(redis)
        polls = bench.wrk(crowd.row, 3) * 3
        poll = (redis_cpu(redis) - before) / polls * 1e6
        report = crowd.ask("report")
        assert report["waiting"] == crowd.size
        grown = (report["memory"] - crowd.empty) / 1e6
        costs.append(f"| {crowd.size:,} | {place:.0f} | {poll:.1f} | {grown:.0f} | {report['stall']:.1f} |")
    bench.compare("Polls, by length of the line", [crowd.row for crowd in crowds], base=crowds[0].row.name)
    print("| waiting | Redis bytes a place | Redis µs a poll | worker's growth, MB | longest stall, ms |")
    print("|--:|--:|--:|--:|--:|", *costs, "", sep="\n")

    print("| a million | slowest script, ms | longest stall, ms | |\n|---|--:|--:|---|")
    crowd = crowds[-1]
    print(f"| poll | {slowest_script(redis):.1f} | {crowd.ask('report')['stall']:.1f} | |")
    for what in ("desert", "reset"):
        outcome = crowd.ask(what)
        time.sleep(3)
        print(f"| {what} | {slowest_script(redis):.1f} | {crowd.ask('report')['stall']:.1f} | {outcome} |")
        if what == "desert":
            crowd.fill()
            print(f"| join | {slowest_script(redis):.1f} | {crowd.ask('report')['stall']:.1f} | |")
    print(flush=True)
    for crowd in crowds:
        crowd.server.kill()


def run(bench):
    for title, store in (("On Redis", bench.redis.url), ("Embedded", None)):
        print(f"### {title}\n")
        measure(bench, store)
