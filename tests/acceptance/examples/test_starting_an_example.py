"""What examples/serve.py adds to an example: a clean start, and a way in for the `waitroom` command."""

import re
import shlex
import sys

import httpx2
import pytest

from tests.support.command import waitroom
from tests.support.processes import ROOT, Process, eventually, free_port
from tests.support.sale import solve


@pytest.fixture
def start(tmp_path, stack):
    """Returns the example's process, and a browser that has seen its first page."""

    def start(name, store="memory"):
        port = free_port()
        command = [sys.executable, "examples/serve.py", name, "--port", port, "--no-crowd"]
        example = stack.enter_context(Process(command, tmp_path, port, {"WAITROOM_STORE": store}))
        headers = {"accept": "text/html"}
        browser = httpx2.Client(base_url=example.url, headers=headers, trust_env=False, timeout=60)
        assert stack.enter_context(browser).get("/").status_code == 200
        return example, browser

    return start


def run_printed_command(example, action, store=""):
    _, _, *options = shlex.split(re.findall(r"^Command.*?: (.*)", example.output, re.MULTILINE)[-1])
    return waitroom(action, *options, WAITROOM_STORE=store)


def test_the_printed_command_closes_one_run_and_the_next_starts_open(start, redis_server):
    first, _ = start("flask_shop", redis_server.url)
    eventually(lambda: run_printed_command(first, "close", redis_server.url).returncode == 0)
    join = f"{first.url}/_waitroom/default/join"  # without cookies, since a holder would stay in
    eventually(lambda: httpx2.post(join, trust_env=False, timeout=60).json()["status"] == "closed")
    first.kill()
    _, browser = start("flask_shop", redis_server.url)
    eventually(lambda: browser.post("/_waitroom/default/join").json()["status"] == "pass")


def test_every_example_takes_the_namespace_of_its_run():
    for app in ROOT.glob("examples/*/app.py"):
        assert "namespace=" in app.read_text("utf-8"), app
        assert any("EXAMPLE_NAMESPACE" in it.read_text("utf-8") for it in app.parent.glob("*.py")), app


def test_the_ticket_shop_logs_no_warning_at_a_login_and_a_join(start):
    example, browser = start("tickets")
    browser.post("/", data={"name": "ann", "member": "on"})
    challenge = browser.post("/_waitroom/events.7/join").json()
    joined = browser.post("/_waitroom/events.7/join", headers={"waitroom-solution": solve(challenge)})
    assert joined.json()["status"] == "early"
    assert "events, early" in run_printed_command(example, "status").stdout
    assert [line.split()[0] for line in example.output.splitlines()] == ["Open", "Dashboard:", "Command:"]
