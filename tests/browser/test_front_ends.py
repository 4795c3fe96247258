"""The real libraries, as tests/run installs them from package.json."""

import functools
import json
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from tests.conftest import on_embedded
from tests.support.shop import PAGE, build_app

pytestmark = on_embedded

HERE = Path(__file__).parent
HEADS = {
    "turbo": '<script src="/npm/@hotwired/turbo/dist/turbo.es2017-umd.js" data-turbo-track=reload></script>',
    "htmx-2": '<script src="/npm/htmx-2/dist/htmx.js"></script>'
    '<script src="/npm/htmx-ext-preload/preload.js"></script>',
    "htmx-4": '<script src="/npm/htmx-4/dist/htmx.js"></script>',
    "unpoly": '<script src="/npm/unpoly/unpoly.js"></script>',
    "inertia": '<script src="/inertia.js" defer></script>',
}
BODIES = {"htmx-2": 'hx-boost="true" hx-ext="preload"', "htmx-4": 'hx-boost:inherited="true"'}
SHOP = """<!doctype html><html><head><title>Shop</title><link rel="icon" href="data:,">{head}</head>
<body {body}><main><h1>{path}</h1>
<a href="/checkout?item=7" up-follow up-preload preload="mouseover">Checkout</a>
<a href="/checkout/address" up-follow data-turbo-prefetch="false">Address</a>
<a href="/" up-layer="new">Overlay</a>
<form method="post" action="/basket" up-submit><button>Buy</button></form>
<form method="post" action="/checkout/pay" up-submit><button>Pay</button></form>
</main></body></html>"""
INERTIA = """
import { router } from "@inertiajs/core";
router.init({
  initialPage: { component: "Shop", props: {}, url: location.pathname + location.search, version: "1" },
  resolveComponent: (name) => name,
  swapComponent: async ({ page }) => (document.querySelector("h1").textContent = page.url.split("?")[0]),
});
const link = document.querySelector("a");
link.onmouseover = () => router.prefetch(link.href, {}, { cacheFor: 30000 });
for (const a of document.links) a.onclick = () => (router.visit(a.href), false);
for (const form of document.forms) form.onsubmit = () => (router.post(form.action), false);
"""
REACT = """
import { createElement as h, useEffect } from "react";
import { hydrateRoot } from "react-dom/client";
function Page() {
  useEffect(() => void (window.hydrated = true));
  const head = h("head", null, h("title", null, "Shop"), h("script", { src: "/react.js", defer: true }));
  return h("html", null, head, h("body", null, h("h1", null, "Checkout")));
}
window.complaints = [];
console.error = (...words) => complaints.push(words.join(" "));
hydrateRoot(document, h(Page), { onRecoverableError: console.error });
"""

every_library = pytest.mark.parametrize("library", HEADS)


@functools.cache
def bundle(source, *options):
    command = [HERE / "node_modules/.bin/esbuild", "--bundle", *options]
    return subprocess.run(command, input=source.encode(), cwd=HERE, capture_output=True, check=True).stdout


def script(path, source):
    return Route(path, lambda request: Response(source(), media_type="text/javascript"))


def shop(library):
    def page(request):
        path, query = request.url.path, request.url.query
        if "x-inertia" in request.headers:
            visit = {"component": "Shop", "props": {}, "url": f"{path}?{query}".rstrip("?"), "version": "1"}
            return JSONResponse(visit, headers={"x-inertia": "true"})
        return HTMLResponse(SHOP.format(head=HEADS[library], body=BODIES.get(library, ""), path=path))

    return Starlette(
        routes=[
            Mount("/npm", StaticFiles(directory=HERE / "node_modules")),
            script("/inertia.js", lambda: bundle(INERTIA)),
            Route("/basket", lambda request: RedirectResponse("/checkout?item=7", 303), methods=["POST"]),
            Route("/{rest:path}", page),
        ]
    )


def shows(page, heading):
    expect(page.get_by_role("heading", name=heading, exact=True)).to_be_visible()


def heartbeat(page):
    """Waits until the open page's script has heard that it holds a slot."""
    page.wait_for_function(
        "window.waitroom?.state?.status === 'pass' && !document.querySelector('[data-manual]')"
    )


def hover(page):
    with page.expect_response("**/checkout?item=7"):
        page.get_by_role("link", name="Checkout").hover()


def waits_and_ends_on_the_checkout(page, url, room):
    shows(page, "You are in line")
    assert room.status().waiting == 1
    room.drain()
    shows(page, "/checkout")
    expect(page).to_have_url(f"{url}/checkout?item=7")
    heartbeat(page)


@pytest.fixture
def visit(site, new_page):
    def visit(library, **options):
        url, room = site(shop(library), **options)
        page = new_page()
        page.goto(url)
        return page, url, room

    return visit


@every_library
def test_a_holder_has_a_heartbeat_and_a_refused_form_gives_the_reason(visit, library):
    page, url, room = visit(library)
    page.get_by_role("link", name="Address").click()
    shows(page, "/checkout/address")
    heartbeat(page)

    page.wait_for_load_state()
    page.evaluate("window.sameDocument = true")
    page.get_by_role("link", name="Checkout").click()
    shows(page, "/checkout")
    assert page.evaluate("window.sameDocument"), "from here on the library swaps pages as it always does"

    page.goto(f"{url}/cart")  # an open page has no script to hold the form
    room.reset()
    room.fill()
    page.get_by_role("button", name="Pay").click()
    expect(page.get_by_text("Nothing was submitted").first).to_be_visible()
    expect(page.get_by_text("The line was restarted").first).to_be_visible()
    room.drain()
    expect(page).to_have_url(f"{url}/cart")


@every_library
def test_a_prefetch_takes_nothing_and_a_waiter_ends_on_the_page_they_asked_for(visit, library):
    page, url, room = visit(library)
    if library != "htmx-4":  # its preload has no mark
        hover(page)
        assert room.status().active == 0
    room.fill()
    page.get_by_role("link", name="Checkout").click()
    waits_and_ends_on_the_checkout(page, url, room)


@every_library
def test_a_button_that_redirects_to_the_checkout_ends_there(visit, library):
    page, url, room = visit(library, wait_status=200)
    room.fill()
    page.get_by_role("button", name="Buy").click()
    waits_and_ends_on_the_checkout(page, url, room)


def test_unpoly_leaves_an_overlay_for_the_wait_page(visit):
    page, url, room = visit("unpoly")
    room.fill()
    page.get_by_role("link", name="Overlay").click()
    page.locator("up-modal").get_by_role("button", name="Buy").click()
    waits_and_ends_on_the_checkout(page, url, room)


def test_a_turbo_frame_takes_the_whole_page_to_the_wait_page_and_back(visit):
    page, url, room = visit("turbo")
    room.fill()
    frame = '<turbo-frame id="seats" src="/checkout/seats"></turbo-frame>'
    page.evaluate(f"document.body.insertAdjacentHTML('beforeend', {json.dumps(frame)})")
    shows(page, "You are in line")
    room.drain()
    expect(page).to_have_url(f"{url}/")


def test_a_navigation_through_a_service_worker_has_a_heartbeat(site, new_page):
    worker = script("/worker.js", lambda: "onfetch = (event) => event.respondWith(fetch(event.request))")
    url, _ = site(build_app(worker))
    page = new_page()
    page.goto(f"{url}/search")
    page.evaluate("navigator.serviceWorker.register('/worker.js').then(() => navigator.serviceWorker.ready)")
    assert page.goto(f"{url}/checkout").from_service_worker
    heartbeat(page)


def test_a_page_that_was_cached_without_the_script_gets_it(site, new_page):
    def cached(request):
        if "if-none-match" in request.headers:
            return Response(status_code=304)
        return HTMLResponse(PAGE, headers={"etag": '"1"', "cache-control": "max-age=600"})

    url, _ = site(build_app(Route("/checkout", cached)))
    page = new_page()
    page.goto(f"{url}/search")
    assert "waitroom.js" not in page.evaluate("fetch('/checkout').then((response) => response.text())")
    page.goto(f"{url}/checkout")
    heartbeat(page)


@pytest.mark.parametrize("policy", ["script-src 'nonce-abc'", "default-src *.shop.localhost:* data:"])
def test_a_policy_in_a_meta_tag_lets_the_script_run(site, new_page, policy):
    html = PAGE.replace("<title>", f'<meta http-equiv="Content-Security-Policy" content="{policy}"><title>')
    url, _ = site(build_app(Route("/checkout", lambda request: HTMLResponse(html))))
    page = new_page()
    with page.expect_response("**/alive") as alive:
        page.goto(f"{url.replace('127.0.0.1', 'www.shop.localhost')}/checkout")
    assert alive.value.headers["waitroom-status"] == "pass"


@pytest.mark.parametrize(
    "aliases", [(), ("--alias:react=react-18", "--alias:react-dom=react-dom-18")], ids=["19", "18"]
)
def test_react_hydrates_the_whole_document(site, new_page, aliases):
    html = (
        '<!DOCTYPE html><html><head><title>Shop</title><script src="/react.js" defer=""></script></head>'
        "<body><h1>Checkout</h1></body></html>"
    )
    routes = (
        Route("/checkout", lambda _: HTMLResponse(html)),
        script("/react.js", lambda: bundle(REACT, *aliases)),
    )
    url, _ = site(build_app(*routes))
    page = new_page()
    page.goto(f"{url}/checkout")
    page.wait_for_function("window.hydrated")
    assert page.evaluate("complaints") == []
    heartbeat(page)
