import os
import threading

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from tests.support.processes import eventually, free_port, program
from tests.support.shop import build_app
from waitroom_mw import WaitingRoomMiddleware
from waitroom_mw.testing import RoomTester

expect.set_options(timeout=20_000)


@pytest.fixture(params=["redis"])
def store(request, redis_server):
    """A browser is slow and cannot tell the stores apart, so a test has one, unless it asks for both."""
    return redis_server.url if request.param == "redis" else None


@pytest.fixture(scope="module")
def chromium():
    """The browser type and its launch options. Playwright runs an event loop, so it ends with the module."""
    with sync_playwright() as playwright:
        flags = [
            "--disable-quic",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE *localhost",
        ]
        # The shell is Chromium without its windows, and opens a page on far less CPU.
        path = program(os.environ.get("CHROMIUM", "chromium-headless-shell"))
        yield playwright.chromium, {"executable_path": path, "args": flags}


@pytest.fixture(scope="module")
def browser(chromium):
    kind, options = chromium
    with kind.launch(**options) as browser:
        yield browser


@pytest.fixture
def new_page(browser, stack):
    """A visitor with a browser profile of their own. A script error or a CSP violation fails the test."""
    problems = []

    def new_page(**options):
        page = stack.enter_context(browser.new_context(**options)).new_page()
        page.on("pageerror", problems.append)
        page.on(
            "console",
            lambda message: "Content Security Policy" in message.text and problems.append(message.text),
        )
        return page

    yield new_page
    assert not problems


@pytest.fixture
def serve(stack):
    """Runs an app on uvicorn in a thread, so that the test can move its clock."""

    def serve(app, port=None):
        port = port or free_port()
        server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run)
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        eventually(lambda: server.started)
        return f"http://127.0.0.1:{port}"

    return serve


@pytest.fixture
def site(serve, where):
    def site(app=None, **options):
        options = {
            "paths": ["/checkout"],
            "capacity": 1,
            "poll_interval": 1,
            "heartbeat": 1,
            "store_timeout": 20,
            **where,
            **options,
        }
        middleware = WaitingRoomMiddleware(app or build_app(), **options)
        return serve(middleware), RoomTester(middleware)

    return site
