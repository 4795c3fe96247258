"""The parts of the suite, and the processes that each needs."""

import contextlib
import gc
import multiprocessing
import os
import re
import shutil

import uvloop

from tests.benchmarks.crowd import holders, one_redis, worker
from tests.support.processes import ROOT, eventually

APP, APP_FILE = "tests.benchmarks.crowd_app:create", "tests/benchmarks/crowd_app.py"
RELEASED = "f510730"
SPARE = 180  # seconds beyond a part's own, after which it counts as stuck


@contextlib.contextmanager
def apart(start, niceness=0):
    """Run the coroutine that `start` returns in a process of its own."""

    def main():
        gc.disable()  # its pauses would pass for the server's
        os.nice(niceness)
        uvloop.run(start())

    process = multiprocessing.get_context("fork").Process(target=main)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def finish(process, seconds):
    """Returns whether it succeeded in time."""
    process.join(seconds + SPARE)
    return process.exitcode == 0


def on_worker(bench, part, commit):
    flags, samples = bench.flags, bench.folder / f"{part.__name__}-{commit}"
    options = {
        "capacity": flags.holders,
        "max_stay": 3600,
        "max_waiting": 2 * max(flags.waiting, flags.arrivals),
    }
    if commit:
        shutil.copy(ROOT / APP_FILE, bench.checkout(commit) / APP_FILE)
    else:
        options["freeze_gc"] = flags.freeze_gc
    server = bench.serve(
        APP, commit, store=bench.redis.url, env={"UVICORN_TIMEOUT_KEEP_ALIVE": "3600"}, **options
    )
    patience = flags.patience_beside if commit else flags.patience
    with apart(lambda: holders.hold(server.port, flags.holders, samples)) as inside:
        eventually(samples.exists)
        # The crowd gives way on its core, or the holders would be timed waiting for it.
        with apart(lambda: part(worker.Trial(bench, server, samples), patience), niceness=10) as crowd:
            succeeded = finish(crowd, flags.quiet + flags.settle + patience)
            output = server.output
            inside.kill()  # first, or it would report the server's end as an error
            server.kill()
    if not succeeded or re.search("Traceback|Redis", output):
        print(f"The worker's last output:\n{output[-1500:]}", flush=True)
    return succeeded


def on_redis(bench):
    with apart(lambda: one_redis.measure(bench)) as process:
        return finish(process, bench.flags.poll_for + bench.flags.places / 30_000)


def run(bench):
    beside, failed = RELEASED if bench.beside is None else bench.beside, []
    trials = {
        f"{part.__name__}, {commit or 'today'}": (on_worker, part, commit)
        for part in (worker.rush, worker.million)
        for commit in (None, *filter(None, [beside]))
    }
    for title, (trial, *arguments) in {**trials, "redis": (on_redis,)}.items():
        if re.search(bench.only, title):
            print(f"### {title}\n", flush=True)
            bench.redis.do("FLUSHALL")
            if not trial(bench, *arguments):
                failed.append(title)
    assert not failed, f"these did not finish: {failed}"
