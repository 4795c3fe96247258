import pytest

from waitroom_mw import ConfigError
from waitroom_mw.display import typed, wording


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(" 1,000 ", 1000), ("5m", 300), ("1.5 h", 5400), ("OFF", None), ("nan", "nan")],
        *[(pair, [1, 10]) for pair in ("1,10", "(1, 10)", "1-10", "1s - 10s")],
    ],
)
def test_settings_are_read_as_people_type_them(text, value):
    assert typed.parse(text, "patience") == value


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
        ("idle_timeout", "30 s - 1 min 15 s", [30, 75]),
        ("idle_timeout", "10s 20s", "10s 20s"),
        ("closes_at", "2027-01-01 18:00 UTC", 1_798_826_400),
        ("share", "90%", 0.9),
        ("capacity", "90%", "90%"),
        ("closes_at", "off", None),
        ("stock", "no limit", None),
        ("units", "+100", 100),
        ("share", "33.3%", 0.333),
        *[("max_stay", text, 300) for text in ("5 minutes", "5 Mins", "300 seconds", "4 minutes 60 sec")],
        *[("patience", text, [30, 120]) for text in ("30-2m", "30-120s", "30s-2m", "30 s to 2 min", "30,2m")],
        ("patience", "0-10m", [0, 600]),
        ("patience", "1 minute-1 hour", [60, 3600]),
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
        *[("closes_at", text, "with its zone") for text in ("2h", "1800", "0", "18:00", "20270101", "on")],
        ("opens_at", "2027-01-01", "no time zone"),
        *[("stock", text, "without a sign.*restock") for text in ("+100", "-100", "+ 100", "+1,000")],
        *[(name, "+5", "without a sign$") for name in ("capacity", "max_stay", "capacity_at")],
        ("patience", "2-10m", "2s-10m or 2m-10m"),
        ("patience", "1-1.5h", "1s-1.5h or 1h-1.5h"),
        ("patience", "1 to 1 min 30 s", "1s-1 min 30 s or 1min-"),
        ("idle_timeout", "0.5-1m", "0.5s-1m or 0.5m-1m"),
        ("idle_timeout", "1,5m", "'1,5m': give both a unit"),
        ("max_stay", "1,5m", "'1,5m': give one number, with a point"),
        ("share", "0,9", "'0,9': give one number, with a point"),
        ("retention", "1-2m", "'1-2m': give one number"),
    ],
)
def test_a_number_with_two_meanings_gets_a_message(name, text, fix):
    with pytest.raises(ConfigError, match=f"{name}=.*{fix}"):
        typed.parse(text, name)


def test_what_is_printed_can_be_typed():
    for seconds in (0.25, 9.5, 75, 120, 3600, 5400):
        assert typed.parse(wording.brief(seconds), "max_stay") == seconds
    time = 1_798_826_400
    for text in (wording.moment(time), typed.show_setting("opens_at", time), str(time)):
        assert typed.parse(text, "opens_at") == time
