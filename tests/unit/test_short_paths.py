"""The requests that come most often go through few of our files, so that a reader can follow them."""

import sys
from pathlib import Path

import pytest
from starlette.responses import PlainTextResponse
from starlette.routing import Route

import waitroom_mw
from tests.support.shop import build_app

PACKAGE = str(Path(waitroom_mw.__file__).parent)


def files_touched(shop, request):
    """The fewest of several tries, since background work may fall into one."""

    def once():
        files = set()
        shop.run(sys.setprofile, lambda frame, *_: files.add(frame.f_code.co_filename))
        request()
        shop.run(sys.setprofile, None)
        return sorted(file.removeprefix(PACKAGE) for file in files if file.startswith(PACKAGE))

    return min((once() for _ in range(20)), key=len)


@pytest.mark.parametrize("kind", ["poll", "admitted"])
def test_a_request_touches_few_files(open_shop, store, kind, monkeypatch):
    monkeypatch.delitem(sys.modules, "opentelemetry.sdk.trace", raising=False)  # an app that does not trace
    most = 6 if kind == "admitted" else 13 if store else 14  # the embedded store adds the machine's own
    shop = open_shop(build_app(Route("/checkout", PlainTextResponse("ok"))), clock=None, poll_interval=10)
    holder, waiter = shop.joined(2)
    files = files_touched(shop, waiter.poll if kind == "poll" else lambda: holder.get())
    assert "/web/decision.py" in files
    assert len(files) <= most, files
