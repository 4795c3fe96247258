"""Real Redis and real ASGI servers, on free loopback ports."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import redis

ROOT = Path(__file__).parents[2]
_handed_out = set()


def free_port():
    """Below the ephemeral range, and in a block of this pytest worker's own, so that nobody takes it."""
    block = 12_000 + 1000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw9")[2:])
    for port in range(block, block + 1000):
        if port not in _handed_out:
            _handed_out.add(port)
            with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port
    raise RuntimeError("no free port")


def program(name):
    return shutil.which(name) or pytest.fail(f"{name} is not installed: run tests/run")


def eventually(condition, timeout=20):
    """For what other processes do in real time. Returns the condition's first truthy value."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"not true within {timeout} s"
        time.sleep(0.03)
    return result


def listening(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


class Process:
    """A process group of our own, with its output in a file."""

    def __init__(self, command, folder, port, env=None, cwd=ROOT):
        self.command, self.port, self.cwd = [str(word) for word in command], port, cwd
        self.env = {**os.environ, "PYTHONPATH": str(ROOT), **(env or {})}
        self.log = Path(folder, f"{port}.log")
        self.url = f"http://127.0.0.1:{port}"

    def launch(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, env=self.env, cwd=self.cwd, start_new_session=True
            )
        return self

    def start(self):
        self.launch()
        eventually(lambda: self.ready() or self.process.poll() is not None, 40)
        assert self.process.poll() is None, self.output
        return self

    def ready(self):
        return listening(self.port)

    @property
    def output(self):
        return self.log.read_text()

    def signal(self, number):
        os.killpg(self.process.pid, number)

    def kill(self):
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                self.signal(signal.SIGKILL)
            self.process.wait()
            eventually(lambda: not listening(self.port))

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()


class RedisServer(Process):
    def __init__(self, folder, *options):
        port = free_port()
        server = program(os.environ.get("REDIS_SERVER", "redis-server"))
        fixed = ["--port", port, "--bind", "127.0.0.1", "--dir", folder, "--dbfilename", f"{port}.rdb"]
        super().__init__([server, *options, *fixed, "--save", ""], folder, port)
        self.url = f"redis://127.0.0.1:{port}/0"

    def ready(self):
        with contextlib.suppress(redis.ConnectionError):
            return self.do("PING")

    def do(self, *command):
        with redis.Redis.from_url(self.url, decode_responses=True) as client:
            return client.execute_command(*command)

    def scripts_run(self):
        stats = self.do("INFO", "commandstats")
        return sum(stats.get(f"cmdstat_{name}", {}).get("calls", 0) for name in ("eval", "evalsha"))


class Uvicorn(Process):
    """Serves `app`, by default tests/support/served.py with the middleware options given."""

    def __init__(self, folder, app="tests.support.served:app", *arguments, env=None, **options):
        port = free_port()
        command = [sys.executable, "-m", "uvicorn", app, "--port", port, "--no-access-log", *arguments]
        super().__init__(command, folder, port, {"OPTIONS": json.dumps(options), **(env or {})})
