import re
import sys

import httpx2
import pytest

from tests.support.command import fails
from tests.support.gateway import Gateway, Nginx
from tests.support.processes import ROOT, Process, eventually, free_port, program
from tests.support.shop import SECRET
from waitroom_mw import ConfigError
from waitroom_mw.gateway.server import build

EXAMPLE = ROOT / "examples/gateway"
TOKEN = "k3Jx9QwP7vLm2ZbR8nTc"


def test_the_node_shop_sells_behind_nginx_and_two_workers(tmp_path, stack, redis_server):
    port = free_port()
    stack.enter_context(Process([program("node"), EXAMPLE / "shop.js", port], tmp_path, port))
    env = {"WAITROOM_STORE": redis_server.url, "WAITROOM_SECRET": SECRET, "WAITROOM_ADMIN_TOKEN": TOKEN}
    toml = f'namespace = "node-{port}"\n' + (EXAMPLE / "waitroom.toml").read_text().replace(
        ":3000", f":{port}"
    )
    gateway = stack.enter_context(Gateway(tmp_path, toml, "--workers", 2, env=env))
    eventually(lambda: gateway.output.count("startup complete") == 2, 60)
    conf = (EXAMPLE / "nginx.conf").read_text().replace(":3000", f":{port}")
    nginx = stack.enter_context(Nginx(tmp_path, conf.replace(":8000", f":{gateway.port}")))
    headers = {"accept": "text/html", "waitroom-visit": "forged"}
    first, second = (
        stack.enter_context(httpx2.Client(base_url=nginx.url, headers=headers, trust_env=False, timeout=20))
        for _ in range(2)
    )

    assert "Visit: none" in first.get("/").text
    page = first.get("/checkout").text
    assert not re.search("Visit: (none|forged)", page)
    assert first.get(re.search(r'src="(.+?)"', page)[1]).status_code == 200
    assert "Your slot is kept" in first.post("/checkout/later", follow_redirects=True).text
    assert [second.get(path).status_code for path in ("/checkout", "/CHECKOUT")] == [429, 429]
    paid = first.post("/checkout/pay")
    assert paid.status_code == 303
    eventually(lambda: second.get("/checkout").status_code == 200)
    for _ in range(2):
        assert "Order 1 is placed" in first.get(paid.headers["location"]).text
    assert first.get("/receipt?visit=unknown").status_code == 404

    direct = first.get(gateway.url)
    assert (len(direct.headers.get_list("date")), direct.headers.get("server")) == (1, None)
    gateway.kill()
    assert [first.get(path).status_code for path in ("/", "/checkout")] == [200, 502]


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("", "upstream must be the address"),
        ('upstream = "127.0.0.1:3000"', "upstream must be the address"),
        ('upstream = "http://127.0.0.1/shop"', "with no path"),
        ('upstream = "http://127.0.0.1"\ntrusted_proxies = "nginx"', "trusted_proxies='nginx'"),
        ('upstream = "http://127.0.0.1"\nupstream_connections = 0', "upstream_connections=0"),
    ],
)
def test_a_wrong_key_of_the_gateway_is_named(tmp_path, toml, message):
    (tmp_path / "w.toml").write_text(f'paths = ["/"]\ncapacity = 1\n{toml}')
    with pytest.raises(ConfigError, match=f"w.toml: .*{message}"):
        build(tmp_path / "w.toml")


def test_several_workers_need_redis(tmp_path):
    (tmp_path / "w.toml").write_text('upstream = "http://127.0.0.1"\npaths = ["/"]\ncapacity = 1')
    with pytest.raises(ConfigError, match="--workers 2 needs Redis"):
        build(tmp_path / "w.toml", workers=2)


def test_the_command_names_the_missing_extra(monkeypatch):
    monkeypatch.delattr("waitroom_mw.gateway.server")
    monkeypatch.delitem(sys.modules, "waitroom_mw.gateway.server")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "install waitroom-mw[gateway]" in fails("serve")
