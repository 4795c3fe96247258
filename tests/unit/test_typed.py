import pytest

from waitroom_mw import ConfigError
from waitroom_mw.display import typed


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(" 1,000 ", 1000), ("5m", 300), ("1.5 h", 5400), ("OFF", None), ("-3", -3), ("nan", "nan")],
        *[(pair, [1, 10]) for pair in ("1,10", "(1, 10)", "1-10", "1s - 10s")],
    ],
)
def test_settings_are_read_as_people_type_them(text, value):
    assert typed.parse(text) == value


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        *[("capacity", text, int(text.replace(",", ""))) for text in ("1,000", "1,500", "12,500", "200,000")],
        ("idle_timeout", "60,120", [60, 120]),
        ("idle_timeout", "1,000", 1000),
        ("patience", "30-1,200", [30, 1200]),
        ("patience", "1h-2h", [3600, 7200]),
        ("adaptive", "1,000-2,500", [1000, 2500]),
        ("stay", "1.000", 1),
    ],
)
def test_a_comma_is_read_by_what_the_option_takes(name, text, value):
    assert typed.parse(text, name) == value


@pytest.mark.parametrize(
    ("name", "text", "fix"),
    [
        ("capacity", "200,400", "200400"),
        ("capacity", "50,100,200", "a list"),
        ("patience", "1,200", "1200 for one number, or 1-200 for two"),
        ("visitors", "20.000", "20000 or 20"),
        ("visitors", "1m", "not a time"),
    ],
)
def test_a_number_with_two_meanings_gets_a_message(name, text, fix):
    with pytest.raises(ConfigError, match=f"{name}=.*{fix}"):
        typed.parse(text, name)
