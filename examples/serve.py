"""Starts an example on loopback. `examples/run` installs what it needs, and then calls this."""

import argparse
import asyncio
import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import uvicorn
from drop.crowd import crowd as drop_crowd
from shop.crowd import crowd
from wait_page import mail_server

from waitroom_mw.cli import waitroom

EXAMPLES = sorted(["gateway", *(app.parent.name for app in Path(__file__).parent.glob("*/app.py"))])
CROWDS = {
    **dict.fromkeys(["shop", "monitoring", "wait_page"], (crowd, 15)),
    "drop": (drop_crowd, 5000),
}
FRONTS = {"tickets": "balancer"}  # a module that stands in front of the example's app.py


def main() -> None:
    parser = argparse.ArgumentParser(prog="examples/run", description="Start an example.")
    parser.add_argument("example", nargs="?", default="shop", choices=EXAMPLES)
    parser.add_argument("--port", type=int, default=8000, help="a free one is taken if this is in use")
    parser.add_argument("--crowd", type=int, help=f"simulated shoppers, for {', '.join(CROWDS)}")
    parser.add_argument("--no-crowd", dest="crowd", action="store_const", const=0, help="shop alone")
    arguments = parser.parse_args()

    port = free_port(arguments.port)
    url = os.environ["EXAMPLE_URL"] = f"http://127.0.0.1:{port}"
    os.environ["EXAMPLE_STARTED"] = str(time.time())
    # A new one for each run, or it would find the line, the settings and the sales of the last on its Redis.
    os.environ["EXAMPLE_NAMESPACE"] = f"{arguments.example}-{secrets.token_hex(4)}"
    os.environ["WAITROOM_STORE"] = os.environ.get("WAITROOM_STORE", "").strip() or "memory"
    workers = 1 if os.environ["WAITROOM_STORE"] == "memory" else 3
    os.environ.setdefault("WAITROOM_SECRET", secrets.token_urlsafe())
    if arguments.example == "wait_page":
        os.environ["EXAMPLE_SMTP"] = mail_server.start(free_port(0))
    if arguments.crowd != 0 and arguments.example in CROWDS:
        shoppers, usual = CROWDS[arguments.example]
        threading.Thread(
            target=asyncio.run, args=[shoppers(url, arguments.crowd or usual)], daemon=True
        ).start()

    store = f"Redis, {workers} workers" if workers > 1 else "embedded store"
    print(f"Open {url}  ({store}; Ctrl+C stops)", flush=True)
    show_controls(arguments.example, url, on_redis=workers > 1)
    if arguments.example == "gateway":
        serve_gateway(port, workers)
        return
    app = f"{arguments.example}.{FRONTS.get(arguments.example, 'app')}:app"
    with tempfile.TemporaryDirectory() as os.environ["EXAMPLE_FOLDER"]:
        uvicorn.run(app, port=port, workers=workers, log_level="warning")


def show_controls(example: str, url: str, *, on_redis: bool) -> None:
    """Print how the dashboard and the `waitroom` command reach the example's room."""
    app = Path(__file__).with_name(example) / "app.py"
    status = f"{shlex.quote(str(Path(sys.executable).with_name('waitroom')))} status"
    if example == "gateway" or "Admin(" in app.read_text("utf-8"):
        token = os.environ.setdefault("WAITROOM_ADMIN_TOKEN", secrets.token_hex(16))
        print(f"Dashboard: {url}/_waitroom/admin  Token: {token}", flush=True)
        print(f"Command: {status} --url {url} --token {shlex.quote(token)}", flush=True)
    if on_redis and example != "sessions":  # which has no room
        namespace = os.environ["EXAMPLE_NAMESPACE"]
        print(f"Command, with the same WAITROOM_STORE: {status} --namespace {namespace}", flush=True)


def serve_gateway(port: int, workers: int) -> None:
    """Run the Node shop, and `waitroom serve` in front of it."""
    folder, shop_port = Path(__file__).with_name("gateway"), free_port(3000)
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "waitroom.toml")  # a copy, since port 3000 may be taken
        options = (folder / config.name).read_text().replace(":3000", f":{shop_port}")
        config.write_text(f'namespace = "{os.environ["EXAMPLE_NAMESPACE"]}"\n{options}')
        with subprocess.Popen(["node", folder / "shop.js", str(shop_port)]) as shop:
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the shop is stopped too
            try:
                waitroom(["serve", f"--config={config}", f"--port={port}", f"--workers={workers}"])
            finally:
                shop.terminate()


def free_port(wanted: int) -> int:
    try:
        probe = socket.create_server(("127.0.0.1", wanted))
    except OSError:
        probe = socket.create_server(("127.0.0.1", 0))
    with probe:
        return probe.getsockname()[1]


if __name__ == "__main__":
    main()
