"""The conditions that `Alerts` starts with. Each is for one room at a time."""

import functools

from waitroom_mw.alerts import Condition

_each_minute = functools.partial(
    Condition, facets=["room"], window=60, method="cadence", delay=15, loss_of_signal=300, on_loss="close"
)

DEFAULT_CONDITIONS = (
    _each_minute(name="The app is failing", signal="errors", aggregate="average", above=0.05),
    _each_minute(name="The app is slow", signal="latency", aggregate="percentile", above=2, for_at_least=120),
    _each_minute(
        name="The wait is over an hour", signal="wait", aggregate="min", above=3600, for_at_least=300
    ),
    _each_minute(name="The line is nearly full", signal="line_fill", aggregate="max", above=0.9),
    _each_minute(name="The line is stuck", signal="outflow", aggregate="sum", equal=0, for_at_least=600),
    _each_minute(
        name="Few visits complete", signal="completion_rate", aggregate="max", below=0.3, for_at_least=600
    ),
)
