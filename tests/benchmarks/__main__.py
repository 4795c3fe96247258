"""The benchmarks. docs/performance.md has their method and their figures."""

import argparse
import contextlib
import importlib
import os
import platform
import re
import tempfile
from pathlib import Path

from tests.benchmarks.harness import LOAD_CORE, Bench
from tests.support.processes import RedisServer

SUITES = ("room", "features", "scale", "soak", "sessions", "adaptive", "sale")

parser = argparse.ArgumentParser(prog="tests/benchmarks/run", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="suite", help=f"of {', '.join(SUITES)}; by default all")
parser.add_argument("--rounds", type=int, default=40)
parser.add_argument("--seconds", type=float, default=0.25, help="of one contender in one round")
parser.add_argument("--only", default="", help="a pattern for the rows to run, beside the bare route")
parser.add_argument("--beside", metavar="COMMIT", help="also measure this commit, in room and sessions")
arguments = parser.parse_args()
if unknown := set(arguments.suites) - set(SUITES):
    parser.error(f"no such suite: {', '.join(unknown)}")

os.sched_setaffinity(0, {LOAD_CORE})
cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
for suite in arguments.suites or SUITES:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        redis = stack.enter_context(RedisServer(folder))
        versions = f"Python {platform.python_version()}, Redis {redis.do('INFO', 'server')['redis_version']}"
        print(f"\n## {suite} ({cpu[1] if cpu else platform.machine()}, {versions})\n", flush=True)
        bench = Bench(
            Path(folder), stack, redis, arguments.rounds, arguments.seconds, arguments.only, arguments.beside
        )
        importlib.import_module(f"tests.benchmarks.{suite}").run(bench)
