"""Our sessions beside the other ways of keeping them."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import httpx2

from tests.benchmarks.harness import BARE, Row, request
from tests.support.processes import Process, eventually, free_port

APP = "tests.benchmarks.session_apps:create"
SESSIONS = 2000


def start_postgres(bench):
    binaries = Path(
        shutil.which("postgres") or max(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
    ).parent
    data, as_user, port = bench.folder / "postgres", [], free_port()
    data.mkdir()
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root
        as_user = ["setpriv", "--reuid", "postgres"]
        bench.folder.chmod(0o755)
        shutil.chown(data, "postgres")
    initdb = [*as_user, binaries / "initdb", "-U", "bench", "-A", "trust", data]
    subprocess.run(initdb, check=True, capture_output=True, cwd=data)
    command = [*as_user, binaries / "postgres", "-D", data, "-p", port, "-k", data, "-h", "127.0.0.1"]
    server = Process(command, bench.folder, port, cwd=data).start()
    bench.stack.callback(server.process.wait)
    bench.stack.callback(server.signal, signal.SIGINT)
    eventually(lambda: "ready to accept connections" in server.output)
    return f"postgresql://bench@127.0.0.1:{port}/postgres"


def log_in(server):
    with httpx2.Client(base_url=server.url, trust_env=False) as client:
        for _ in range(SESSIONS):
            yield "Cookie: " + client.get("/login").headers["set-cookie"].partition(";")[0]
            client.cookies.clear()


def run(bench):
    kinds = {
        BARE: "bare",
        "blocking PostgreSQL": "sql",
        "synchronous Redis": "sync",
        "starsessions": "starsessions",
        "Starlette's cookie sessions": "cookie",
        "ours": "ours",
        "ours, every read a cache miss": "cold",
    }
    urls = {"sql": start_postgres(bench)}
    servers = {
        name: bench.serve(APP, kind=kind, url=urls.get(kind, bench.redis.url)) for name, kind in kinds.items()
    }
    if bench.beside:
        for name in ("ours", "ours, every read a cache miss"):
            servers[f"{name} ({bench.beside})"] = bench.serve(
                APP, bench.beside, kind=kinds[name], url=bench.redis.url
            )
    cookies = {name: list(log_in(server)) for name, server in servers.items() if name != BARE}
    cookies[BARE] = cookies["ours"]

    def rows(paths):
        for name, server in servers.items():
            # Each session takes its turn at each path.
            requests = [
                request(paths[(number + lap) % len(paths)], cookie)
                for lap in range(len(paths))
                for number, cookie in enumerate(cookies[name])
            ]
            yield Row(name, server, requests.copy)

    bench.compare("Reads", rows(["/read"]), beside="starsessions")
    bench.compare("10% writes", rows(["/write", *9 * ["/read"]]), beside="starsessions")
