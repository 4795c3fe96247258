import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waitroom_mw import ConfigError
from waitroom_mw.alerts import Condition, Evaluator, Point, Summary

DAY = datetime(2027, 3, 1, tzinfo=UTC).timestamp()


def at(text):
    hours, minutes, seconds = map(int, [*text.split(":"), "0"][:3])
    return DAY + 3600 * hours + 60 * minutes + seconds


def clock(time):
    return datetime.fromtimestamp(time, UTC).strftime("%H:%M:%S")


def condition(**options):
    return Condition(**{"name": "c", "signal": "s", **options})


def run(points, **options):
    """A point is "timestamp", "timestamp/arrival" or ("timestamp", value)."""
    evaluator, events = Evaluator([condition(**options)]), []
    for point in points:
        times, value = (point, 1) if isinstance(point, str) else point
        stamp, _, arrival = times.partition("/")
        events += evaluator.add(Point("s", at(stamp), value), at(arrival or stamp))
    events += evaluator.advance(at("23:00"))
    assert evaluator.dropped == sum(event.count for event in events if event.event == "dropped")
    return events


def story(events, *kinds):
    return [
        (it.event, clock(it.at), it.reason if it.value is None else it.value)
        for it in events
        if not kinds or it.event in kinds
    ]


def minutes(*values):
    return [(f"12:{minute}:30", value) for minute, value in enumerate(values) if value is not None]


def test_a_point_belongs_to_the_window_of_its_timestamp():
    events = run(
        ["12:04:30/12:04:36", "12:04:55/12:05:01", "12:10:05/12:09:58"], window=300, method="cadence"
    )
    windows = [(clock(it.start), clock(it.end), it.value) for it in events]
    assert windows == [("12:00:00", "12:05:00", 2), ("12:10:00", "12:15:00", 1)]


def test_a_timer_is_restarted_only_by_its_own_points():
    events = run(["12:04:10", "12:04:40", "12:05:05"], window=300, timer=60)
    assert story(events) == [("aggregate", "12:05:40", 2), ("aggregate", "12:06:05", 1)]


def test_points_for_an_aggregated_or_earlier_window_are_dropped():
    points = ["13:01:10", "13:30:20", "13:31:30", "12:45:40/13:45:40", "14:10:50"]
    assert story(run(points, window=3600, timer=300, above=0)) == [
        ("aggregate", "13:06:10", 1),
        ("open", "13:06:10", 1),
        *(("dropped", time, "late") for time in ("13:30:20", "13:31:30", "13:45:40")),
        ("aggregate", "14:15:50", 1),
    ]


def test_sliding_windows_catch_what_fixed_ones_miss():
    points, options = ["12:08:01", "12:12:01"], {"window": 600, "timer": 600, "above": 1}
    assert not story(run(points, **options), "open")
    events = run(points, slide_by=60, **options)
    both = [clock(it.start) for it in events if it.event == "aggregate" and it.value == 2]
    assert both == [f"12:0{minute}:00" for minute in range(3, 9)]
    assert story(events, "open") == [("open", "12:22:01", 2)]


def test_a_window_waits_for_an_earlier_one_whose_timer_still_runs():
    events = run(["12:04:50", "12:05:05", "12:04:55/12:05:30"], window=300, timer=60)
    assert story(events) == [("aggregate", "12:06:30", 2), ("aggregate", "12:06:30", 1)]


def test_event_flow_aggregates_on_a_later_point_and_drops_what_goes_stale():
    events = run(["12:00:10", "12:01:29", "12:00:50/12:01:29", "12:01:30/12:20", "12:00:55/12:21"], delay=30)
    assert story(events) == [
        ("aggregate", "12:20:00", 2),
        ("dropped", "12:21:00", "late"),
        ("dropped", "13:26:00", "stale"),
    ]


def test_cadence_goes_by_the_clock_even_for_a_window_that_was_empty():
    events = run(["12:00:10/12:01:29", "12:01:10/12:02:30"], method="cadence", delay=30)
    assert story(events) == [("aggregate", "12:01:30", 1), ("dropped", "12:02:30", "late")]


@pytest.mark.parametrize(("window", "ahead"), [(30, 500 * 30), (3600, 86_400)])
def test_a_point_too_far_ahead_is_refused(window, ahead):
    evaluator = Evaluator([condition(window=window)])
    assert [it.reason for it in evaluator.add(Point("s", DAY + ahead + 1), DAY)] == ["too_far_ahead"]
    assert not evaluator.add(Point("s", DAY + ahead), DAY)


@pytest.mark.parametrize(
    ("aggregate", "value"),
    [("count", 20), ("sum", 210), ("average", 10.5), ("min", 1), ("max", 20), ("percentile", 19)],
)
def test_aggregates(aggregate, value):
    events = run([("12:00:10", number) for number in range(1, 21)], aggregate=aggregate, timer=5)
    assert [it.value for it in events] == [value]


def test_a_percentile_of_many_values_is_close_and_bounded():
    summary = Summary()
    for start in range(100):
        summary.merge(Summary.of(number / 7 for number in range(start, 100_000, 100)))
    assert len(summary.values) <= 500
    assert summary.result("percentile", 95) == pytest.approx(95_000 / 7, rel=0.05)


@pytest.mark.parametrize(
    ("options", "values", "opens", "closes"),
    [
        ({"above": 5}, [5, 6, 7, 5, 6], [2, 5], [4]),
        ({"below": 5}, [5, 4, None, 4, 5], [2], [5]),
        ({"equal": 0}, [1, 0, 2], [2], [3]),
        ({"above": 5, "for_at_least": 120}, [6, 1, 6, None, 6, 6, 1, 6, 1, 1], [6], [10]),
        ({"above": 5, "at_least_once_in": 180}, [1, 6, 1, 1, 6, 1, 1, 1], [2], [8]),
    ],
)
def test_thresholds(options, values, opens, closes):
    events = run(minutes(*values), aggregate="max", method="cadence", delay=0, **options)
    for kind, expected in (("open", opens), ("close", closes)):
        assert [(it.at - at("12:00")) / 60 for it in events if it.event == kind] == expected


def test_loss_of_signal_drops_pending_data_and_opens_or_closes():
    points, options = ["12:00:10", "12:01:10", "12:30"], {"delay": 0, "above": 0, "loss_of_signal": 300}
    assert story(run(points, on_loss="close_and_open", **options))[2:7] == [
        ("signal_lost", "12:06:10", None),
        ("dropped", "12:06:10", "signal_lost"),
        ("close", "12:06:10", "signal_lost"),
        ("open", "12:06:10", "signal_lost"),
        ("close", "12:30:00", "signal_back"),
    ]
    assert len(story(run(points, on_loss="nothing", **options), "open", "close")) == 1


def test_each_facet_has_its_own_incident_and_their_number_is_bounded():
    evaluator = Evaluator(
        [condition(facets="host", max_facets=3, filter={"code": [500, 502]}, timer=5, above=1)]
    )
    for host, code in [("a", 500), ("a", "502"), ("b", 500), ("b", 200), ("c", 500), ("c", 500), ("d", 500)]:
        events = evaluator.add(Point("s", DAY, fields={"host": host, "code": code}), DAY)
    assert [it.reason for it in events] == ["too_many_facets"]
    evaluator.advance(DAY + 5)
    assert [it.facets["host"] for it in evaluator.incidents] == ["a", "c"]
    assert not evaluator.add(Point("s", DAY, fields={"host": "d", "code": 500}), DAY)  # b is idle


@given(
    st.lists(st.tuples(st.integers(0, 200), st.integers(-200, 60), st.integers(0, 3)), max_size=30),
    st.sampled_from(["event_flow", "cadence", "event_timer"]),
    st.sampled_from([None, 20]),
)
def test_a_dumped_evaluator_goes_on_exactly_where_it_stood(points, method, slide_by):
    options = {"aggregate": "percentile", "above": 1, "for_at_least": 120, "loss_of_signal": 150}
    conditions = [condition(method=method, slide_by=slide_by, facets=["odd"], **options)]
    steady, restarted, now = Evaluator(conditions), Evaluator(conditions), DAY
    for pause, skew, value in points:
        now += pause
        restarted = Evaluator(conditions, json.loads(json.dumps(restarted.dump())))
        point = Point("s", now + skew, value, {"odd": pause % 2})
        assert restarted.add(point, now) == steady.add(point, now)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"timer": 60, "loss_of_signal": 59}, "loss_of_signal=59"),
        ({"window": 29}, "window=29"),
        ({"timer": 1201}, "timer=1201"),
        ({"slide_by": 7}, "slide_by=7"),
        ({"method": "cadence", "timer": 60}, "timer=60"),
        ({"above": 1, "below": 0}, "above and below"),
        ({"above": "1"}, "above='1'"),
        ({"aggregate": "mean"}, "'average'"),
    ],
)
def test_a_bad_condition_is_refused(options, named):
    with pytest.raises(ConfigError, match=named):
        condition(**options)


def test_a_short_timer_warns_only_where_it_can_miss_points():
    assert "cadence" in condition(window=600, timer=60, above=1).warning
    assert "cadence" in condition(window=600, timer=60, slide_by=60).warning
    assert not condition(window=600, timer=60, above=0).warning
    assert not condition(window=600, timer=600, above=1).warning
