import inspect
import wsgiref.util

import flask
import pytest
from django.core.handlers.wsgi import WSGIHandler
from starlette.testclient import TestClient

from tests.support.shop import SECRET, build_app
from waitroom_mw import ConfigError, WaitingRoomMiddleware
from waitroom_mw.sessions import SessionMiddleware

both_middlewares = pytest.mark.parametrize(
    "wrap",
    [
        lambda app: WaitingRoomMiddleware(app, paths=["/checkout"], capacity=1),
        lambda app: SessionMiddleware(app, SECRET),
    ],
    ids=["room", "sessions"],
)


@both_middlewares
def test_a_wsgi_server_is_told_what_to_do(wrap, caplog):
    app, environ, statuses = wrap(build_app()), {}, []
    wsgiref.util.setup_testing_defaults(environ)
    for _ in range(2):
        page = b"".join(app(environ, lambda status, headers: statuses.append(status))).decode()
    assert statuses == ["500 Internal Server Error"] * 2
    assert all(word in page for word in ("is ASGI", "waitroom serve", "a2wsgi"))
    assert caplog.messages == [page]
    assert inspect.iscoroutinefunction(app.__call__)  # by which ASGI servers know an app


@both_middlewares
def test_a_wsgi_app_is_refused_at_the_start(wrap):
    shop = flask.Flask("shop")
    for app in (shop, shop.wsgi_app, object.__new__(WSGIHandler), lambda environ, start_response: []):
        with pytest.raises(ConfigError, match=r"is ASGI.*a WSGI app.*a2wsgi"):
            wrap(app)
    inner = build_app()
    assert TestClient(wrap(lambda *arguments: inner(*arguments))).get("/search").text == "Results"
