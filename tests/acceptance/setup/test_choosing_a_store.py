import pytest
from starlette.testclient import TestClient

from tests.support.command import fails
from tests.support.shop import build_app
from waitroom_mw import ConfigError, WaitingRoomMiddleware
from waitroom_mw.config import load_config
from waitroom_mw.journal import Journal
from waitroom_mw.mail import Mail
from waitroom_mw.sale import Invitations, Stock
from waitroom_mw.sessions import SessionStore
from waitroom_mw.testing import ManualClock, RoomTester

ROOM = {"paths": ["/checkout/{id}"], "key": lambda it: it["id"], "capacity": 1}
LASTING = {
    "number": lambda: Stock(3),
    "mapping": lambda: Stock({7: 3}),
    "invitations": Invitations,
    "mail": lambda: Mail(smtp="smtp://127.0.0.1:1", sender="a@shop.example", base_url="https://shop.example"),
    "journal": Journal,
}


def build(*features, **options):
    return WaitingRoomMiddleware(build_app(), **ROOM, features=features, **options)


@pytest.mark.parametrize("feature", LASTING.values(), ids=LASTING)
def test_what_must_outlast_a_restart_needs_a_chosen_store(feature, monkeypatch):
    with pytest.raises(ConfigError, match=rf'{type(feature()).__name__} needs a store.*"memory"'):
        build(feature())
    for choice in ({"store": "memory"}, {"clock": ManualClock()}, {"enabled": False}):
        assert build(feature(), **choice).backend.redis is None
    monkeypatch.setenv("WAITROOM_STORE", "memory")
    assert build(feature()).backend.redis is None


def test_a_plain_room_and_a_stock_that_the_shop_counts_need_none():
    for app in (build(), build(Stock(lambda key: 3))):
        assert TestClient(app).get("/checkout/7").status_code == 200


def test_memory_in_the_code_wins_over_redis_in_the_environment(monkeypatch):
    monkeypatch.setenv("WAITROOM_STORE", "redis://127.0.0.1:1")
    assert build(store="memory").backend.redis is None
    assert SessionStore("memory").backend.redis is None


def test_a_tester_that_builds_the_middleware_counts_as_a_manual_clock():
    app = build_app()
    app.add_middleware(WaitingRoomMiddleware, paths=["/checkout"], capacity=1, features=[Stock(3)])
    assert RoomTester(app).status().left == 3


def test_a_file_may_choose_memory_or_leave_the_choice_to_the_code(tmp_path):
    file, text = tmp_path / "waitroom.toml", 'paths = ["/checkout"]\ncapacity = 1\n[stock]\nunits = 3\n'
    file.write_text(text)
    options = load_config(file)
    with pytest.raises(ConfigError, match="Stock needs a store"):
        WaitingRoomMiddleware(build_app(), **options)
    file.write_text(f'store = "memory"\n{text}')
    assert WaitingRoomMiddleware(build_app(), **load_config(file)).backend.redis is None


def test_the_command_says_how_to_reach_a_room_in_memory():
    assert "give --url and --token" in fails("status", WAITROOM_STORE="memory")
