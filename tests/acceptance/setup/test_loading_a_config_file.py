import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from waitroom_mw import ConfigError, WaitingRoomMiddleware, load_config

ROOM = '[rooms.checkout]\npaths = ["/checkout"]\ncapacity = 1\n'
TOKEN = "k3Jx9QwP7vLm2ZbR8nTc"


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "waitroom.toml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "waitroom.toml")

    return load


def test_the_gateways_file_serves_a_python_app(load, monkeypatch):
    monkeypatch.setenv("WAITROOM_ADMIN_TOKEN", TOKEN)
    app = Starlette()
    app.add_middleware(
        WaitingRoomMiddleware, **load(f'upstream = "http://a"\nwait_status = 200\n{ROOM}[admin]')
    )
    with TestClient(app) as client:
        assert client.get("/checkout").status_code == 404
        client.cookies.clear()
        assert client.get("/checkout").status_code == 200
        rooms = client.get("/_waitroom/admin/api/rooms", headers={"authorization": f"Bearer {TOKEN}"}).json()
        assert rooms["rooms"][0]["room"] == "checkout"


def test_a_file_as_people_save_it(load):
    text = """wait_status = "429"
        inject_script = "false"
        cookie = { max_age = "1d", secure = false }
        [rooms.sale]
        paths = "/sale"
        capacity = "1,000"
        title = "2027"
        max_stay = "10m"
        heartbeat = false
        idle_timeout = ["30", "2 min"]
    """
    found = load(text.replace("\n", "\r\n"), "utf-8-sig")
    (room,) = found.pop("rooms")
    assert found == {
        "wait_status": 429,
        "inject_script": False,
        "cookie": {"max_age": 86400, "secure": False},
    }
    it = room.settings
    assert (it.capacity, it.max_stay, it.heartbeat, it.idle_timeout) == (1000, 600, None, (30, 120))
    assert room.config.titles_of("") == {"en": "2027"}
    with pytest.raises(ConfigError, match="not UTF-8"):
        load(text, "utf-16")


def test_every_feature_without_a_function_has_a_table(load, tmp_path, monkeypatch):
    monkeypatch.setenv("WAITROOM_MAIL_SMTP", "smtp://user:password@127.0.0.1")
    (tmp_path / "conditions.toml").write_text('[[condition]]\nname = "Long"\nsignal = "waiting"\nabove = 5')
    found = load(f"""{ROOM}
        [adaptive_capacity]
        floor = 1
        ceiling = 5
        [address_limit]
        tickets = 5
        per = "10m"
        [alerts]
        conditions = "conditions.toml"
        [invitations]
        [mail]
        sender = "shop@shop.test"
        base_url = "https://shop.test"
        [opening]
        at = 2027-03-01T10:00:00+09:00
        [[pass_limit]]
        requests = 100
        rooms = ["checkout"]
        [proof_of_work]
    """)
    assert len({type(it) for it in found["features"]}) == 8


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"port = 8000\n{ROOM}", "give it to `waitroom serve` as --port"),
        (f"upstraem = 1\n{ROOM}", "unknown key 'upstraem': did you mean 'upstream'"),
        (f"wait_status = 7\n{ROOM}", "wait_status=7"),
        (f"clock = 7\n{ROOM}", "clock needs a Python function"),
        (f'secret = "hunter2"\n{ROOM}', "environment variable WAITROOM_SECRET"),
        (f'store = "redis://:hunter2@127.0.0.1"\n{ROOM}', "environment variable WAITROOM_STORE"),
        (f'{ROOM}[admin]\ntoken = "hunter2"', r"\[admin\]: token .* WAITROOM_ADMIN_TOKEN"),
        (f'{ROOM}[admin]\nread_token = "hunter2"', "WAITROOM_READ_TOKEN"),
        (f'{ROOM}[alerts]\nwebhook = "hunter2"', "WAITROOM_ALERTS_WEBHOOK"),
        (f"{ROOM}capcity = 1", r"\[rooms.checkout\]: unknown key 'capcity': did you mean 'capacity'"),
        (f'{ROOM}max_stay = "soon"', "max_stay='soon': use seconds, or a duration"),
        (f'{ROOM}max_waiting = "10m"', "max_waiting='10m'"),
        (f"{ROOM}max_stay = 10m", "not valid TOML.*line 4.*quotes"),
        (f'{ROOM}on_event = "log"', "on_event needs a Python function"),
        (f'{ROOM}upstream = "http://a"', "move it above the file's first table"),
        (f"observe = true\n{ROOM}", r"observe is a room's option: move it under"),
        (f"{ROOM}observe = True", "true and false in lower case"),
        (f"{ROOM}[admin]", "token is missing: .*WAITROOM_ADMIN_TOKEN"),
        (f"{ROOM}[members]", "is_member needs a Python function"),
        (f"{ROOM}[pass_limit]", "requests is required"),
        (f"admin = true\n{ROOM}", r"begins with the line \[admin\]"),
        ('[rooms]\npaths = ["/"]', r"such as \[rooms.checkout\]"),
        ("", "paths=None"),
        (f"```toml\n{ROOM}```", "Remove the lines of backticks"),
        (f"{ROOM}max_stay =\xa0600", r"line 4.*invisible character U\+00A0"),
        (f'{ROOM}template = "C:\\Users\\wait.html"', "Windows path, in single quotes"),
        (f'upstream = "nonsense"\n{ROOM}', "upstream must be the address"),
        (f'upstream = "http://me:hunter2@a"\n{ROOM}', "no login"),
        (f'upstream = "unix:shop.sock"\n{ROOM}', "unix:/run/shop.sock"),
        (f"upstream_timeout = 0\n{ROOM}", "upstream_timeout=0"),
        (f"upstream_connections = 0\n{ROOM}", "upstream_connections=0"),
        (f'trusted_proxies = ["nginx"]\n{ROOM}', "trusted_proxies='nginx'"),
        (f'access_log = "access.log"\n{ROOM}', "access_log="),
        pytest.param(f"paths = {'[' * 2000}{']' * 2000}", "nested more than 16 deep", id="deep lists"),
        pytest.param(f"cookie{'.a' * 2000} = 1", "nested more than 16 deep", id="deep keys"),
        pytest.param(f"capacity = {'9' * 5000}", "not valid TOML", id="long number"),
    ],
)
def test_a_mistake_is_named_with_its_file(load, text, message):
    with pytest.raises(ConfigError, match=f"waitroom.toml: .*{message}") as error:
        load(text)
    assert "hunter2" not in str(error.value)


def test_the_upstream_may_be_a_socket(load):
    assert list(load(f'upstream = "unix:/run/shop.sock"\naccess_log = true\n{ROOM}')) == ["rooms"]


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"none\.toml: No such file"):
        load_config(tmp_path / "none.toml")
