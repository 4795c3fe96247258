"""One tiny shop, written in each framework. Its pages ask every cache to keep them."""

import anyio
import django.conf
import django.core.asgi
import django.http
import django.urls
import fastapi
import litestar
import litestar.response
import quart
from starlette.applications import Starlette
from starlette.responses import HTMLResponse, StreamingResponse
from starlette.routing import Route

from waitroom_mw import get_visit

CACHE_ME = {"Cache-Control": "public, max-age=600, s-maxage=600", "X-Accel-Expires": "600"}


def page(request):
    return f"<!doctype html><h1>Inside as {get_visit(request).id}</h1>{'<p>Worth compressing' * 50}"


def pay(request):
    get_visit(request).complete()
    return "Paid"


async def endless():
    while True:
        yield b"<!doctype html><p>More"
        await anyio.sleep(0.01)


def starlette_shop():
    def buy(request):
        return HTMLResponse(page(request), headers=CACHE_ME)

    return Starlette(
        routes=[
            Route("/open", buy),
            Route("/shop/buy", buy),
            Route("/shop/pay", lambda request: HTMLResponse(pay(request)), methods=["POST"]),
            Route("/shop/stream", lambda request: StreamingResponse(endless(), media_type="text/html")),
        ]
    )


def fastapi_shop(**options):
    app = fastapi.FastAPI(**options)

    @app.get("/open")
    @app.get("/shop/buy")
    async def buy(request: fastapi.Request):
        return HTMLResponse(page(request), headers=CACHE_ME)

    @app.post("/shop/pay")
    def payment(request: fastapi.Request):
        return pay(request)

    @app.get("/shop/stream")
    async def stream():
        return StreamingResponse(endless(), media_type="text/html")

    return app


urlpatterns = [
    django.urls.path("open", lambda request: django.http.HttpResponse(page(request), headers=CACHE_ME)),
    django.urls.path("shop/buy", lambda request: django.http.HttpResponse(page(request), headers=CACHE_ME)),
    django.urls.path("shop/pay", lambda request: django.http.HttpResponse(pay(request))),
    django.urls.path("shop/stream", lambda request: django.http.StreamingHttpResponse(endless())),
]


def django_shop():
    if not django.conf.settings.configured:
        django.conf.settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"])
    return django.core.asgi.get_asgi_application()


def litestar_shop():
    @litestar.get(["/open", "/shop/buy"])
    async def buy(request: litestar.Request) -> litestar.Response:
        return litestar.Response(page(request), media_type="text/html", headers=CACHE_ME)

    @litestar.post("/shop/pay", status_code=200)
    async def payment(request: litestar.Request) -> str:
        return pay(request)

    @litestar.get("/shop/stream")
    async def stream() -> litestar.response.Stream:
        return litestar.response.Stream(endless(), media_type="text/html")

    return litestar.Litestar([buy, payment, stream], openapi_config=None)


def quart_shop():
    app = quart.Quart(__name__)

    @app.get("/open")
    @app.get("/shop/buy")
    async def buy():
        return page(quart.request), CACHE_ME

    @app.post("/shop/pay")
    async def payment():
        return pay(quart.request)

    @app.get("/shop/stream")
    async def stream():
        return endless()

    return app


SHOPS = {
    "starlette": starlette_shop,
    "fastapi": fastapi_shop,
    "django": django_shop,
    "litestar": litestar_shop,
    "quart": quart_shop,
}


def fastapi_basket():
    app = fastapi.FastAPI()

    @app.get("/basket")
    async def read(request: fastapi.Request):
        return request.session

    @app.put("/basket")
    async def start(request: fastapi.Request):
        request.session["items"] = ["lantern"]

    @app.patch("/basket/items")
    def add(request: fastapi.Request):
        request.session["items"].append("candle")

    @app.delete("/basket")
    async def clear(request: fastapi.Request):
        request.session.clear()

    return app


def litestar_basket():
    @litestar.get("/basket")
    async def read(request: litestar.Request) -> dict:
        return request.session

    @litestar.put("/basket")
    async def start(request: litestar.Request) -> None:
        request.set_session({"items": ["lantern"]})

    @litestar.patch("/basket/items")
    async def add(request: litestar.Request) -> None:
        request.session["items"].append("candle")

    @litestar.delete("/basket")
    async def clear(request: litestar.Request) -> None:
        request.clear_session()

    return litestar.Litestar([read, start, add, clear], openapi_config=None)
