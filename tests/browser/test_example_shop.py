import sys

import pytest
from playwright.sync_api import expect

from tests.support.processes import Process, eventually, free_port


@pytest.mark.parametrize("store", ["embedded", "redis"], indirect=True)
def test_one_person_waits_behind_the_crowd_and_pays(store, new_page, tmp_path, stack, redis_server):
    port = free_port()
    env = {"WAITROOM_STORE": store or "", "SHOP_CAPACITY": "1"}
    shop = stack.enter_context(
        Process([sys.executable, "examples/serve.py", "--port", port, "--crowd", 2], tmp_path, port, env)
    )
    assert f"Open {shop.url}" in shop.output
    page = new_page()
    page.goto(shop.url)
    page.wait_for_function(
        "fetch('/_waitroom/default/join', {method: 'POST'}).then((r) => r.json()).then(async (answer) => {"
        "  if (answer.status === 'pass') await fetch('/_waitroom/default/leave', {method: 'POST'});"
        "  window.waiting = answer.status === 'wait'; }) && window.waiting",
        polling=700,
    )
    page.get_by_role("link", name="Buy one").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("You are in line")
    page.get_by_role("link", name="Continue").click(timeout=60_000)
    page.get_by_label("Address").fill("1 High Street")
    page.get_by_role("button", name="Continue").click()
    page.get_by_role("button", name="Pay").click()
    expect(page.get_by_role("heading")).to_have_text("Thank you")
    poll = f"{shop.url}/_waitroom/default/poll"  # another worker hears of the completion at its next sync
    assert eventually(lambda: page.request.post(poll).json().get("reason")) == "completed"
