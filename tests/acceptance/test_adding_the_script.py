import gzip
import os
import re

import pytest
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import FileResponse, HTMLResponse, Response, StreamingResponse
from starlette.routing import Route

from tests.support.shop import HTML, PAGE, build_app
from waitroom_mw import WaitingRoomMiddleware, script_tag

TAG = re.compile(r'<script src="/_waitroom/default/waitroom\.js\?v=\w+"[^>]* defer></script>')


@pytest.fixture
def fetch(open_shop):
    def fetch(response, headers=HTML, middleware=(), **options):
        app = build_app(Route("/checkout/it", lambda request: response), middleware=middleware)
        return open_shop(app, capacity=9, **options).visitor().get("/checkout/it", headers)

    return fetch


def test_a_page_gets_the_tag_in_its_head_and_nothing_else_changes(fetch):
    response = fetch(HTMLResponse(PAGE, headers={"etag": '"1"'}))
    assert TAG.search(response.text).start() == PAGE.index("<title>")
    assert TAG.sub("", response.text) == PAGE
    assert int(response.headers["content-length"]) == len(response.content)
    assert response.headers["etag"] == 'W/"1"'


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("size", [1, 7, 100_000])
def test_streamed_and_compressed_pages(fetch, compressed, size):
    page = "<!-- <head> -->" + PAGE + os.urandom(size).hex()
    chunks = [page[at : at + size] for at in range(0, len(page), size)]
    middleware = [Middleware(GZipMiddleware, minimum_size=1)] if compressed else []
    response = fetch(StreamingResponse(iter(chunks), media_type="text/html"), middleware=middleware)
    assert TAG.subn("", response.text) == (page, 1)
    assert ("content-encoding" in response.headers) is compressed


def test_a_page_in_several_gzip_members(fetch):
    members = iter([gzip.compress(PAGE.encode()), gzip.compress(b"<p>more")])
    response = fetch(StreamingResponse(members, media_type="text/html", headers={"content-encoding": "gzip"}))
    assert TAG.subn("", response.text) == (PAGE + "<p>more", 1)


@pytest.mark.parametrize(
    ("response", "headers"),
    [
        (HTMLResponse("<div>a fragment</div>"), HTML),
        (HTMLResponse(PAGE), {"hx-request": "true"}),
        (HTMLResponse(PAGE), {"sec-fetch-dest": "empty"}),
        (HTMLResponse(PAGE, headers={"content-disposition": "attachment"}), HTML),
        (HTMLResponse(PAGE.replace("</head>", f"{script_tag()}</head>")), HTML),
        (Response(PAGE, media_type="text/plain"), HTML),
    ],
)
def test_everything_else_passes_byte_for_byte(fetch, response, headers):
    assert fetch(response, headers).content == response.body


def test_it_can_be_switched_off(fetch):
    assert fetch(HTMLResponse(PAGE), inject_script=False).text == PAGE


def test_it_takes_the_pages_nonce(fetch):
    policy = "script-src 'nonce-a+b/c=' 'strict-dynamic'"
    response = fetch(HTMLResponse(PAGE, headers={"content-security-policy": policy}))
    assert 'nonce="a+b/c="' in TAG.search(response.text)[0]
    assert response.headers["content-security-policy"] == policy


@pytest.mark.parametrize(
    "headers", [{"content-security-policy": "default-src 'none'"}, {"content-encoding": "compress"}]
)
def test_where_it_cannot_be_added_the_log_says_so_once(open_shop, caplog, headers):
    visitor = open_shop(
        build_app(Route("/checkout", lambda request: HTMLResponse(PAGE, headers=headers)))
    ).visitor()
    assert [visitor.get().text for _ in range(2)] == [PAGE, PAGE]
    assert caplog.text.count("script_tag") == 1


def test_files_and_uploads_arrive_unchanged(open_shop, tmp_path):
    async def echo(request):
        return Response(await request.body())

    content = os.urandom(3_000_000)
    (tmp_path / "file").write_bytes(content)
    file = Route("/checkout/file", lambda request: FileResponse(tmp_path / "file"))
    visitor = open_shop(build_app(file, Route("/checkout/echo", echo, methods=["POST"]))).visitor()
    assert visitor.get("/checkout/file", HTML).content == content
    assert visitor.get("/checkout/file", {"range": "bytes=5-9"}).content == content[5:10]
    assert visitor.post("/checkout/echo", content=iter([content[:9], content[9:]])).content == content


@pytest.mark.anyio
@pytest.mark.parametrize("media_type", [b"text/event-stream", b"text/html"])
async def test_each_chunk_goes_out_before_the_next_is_made(where, media_type):
    sent = []

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", media_type)]})
        for chunk in (b"<html><body>", b"one", b"two"):
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            assert sent[-1]["body"].startswith(chunk)

    async def send(message):
        sent.append(message)

    middleware = WaitingRoomMiddleware(app, paths=["/"], capacity=1, **where)
    await middleware({"type": "http", "method": "GET", "path": "/", "headers": []}, None, send)
    assert len(sent) == 4
