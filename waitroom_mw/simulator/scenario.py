"""What a simulated sale has beside its crowd and its settings."""

from dataclasses import dataclass

from waitroom_mw.errors import ConfigError
from waitroom_mw.monitoring.governor import LONGEST_PERIOD, Course, Governor
from waitroom_mw.room.traffic import Counts
from waitroom_mw.simulator.app import App


@dataclass(frozen=True, kw_only=True)
class Scenario:
    app: App | None = None
    adaptive: Governor | None = None
    informed: bool = False
    """Capacity is always the app's true one: the best that any rule could know."""

    def __post_init__(self) -> None:
        if (self.adaptive or self.informed) and not self.app:
            raise ConfigError("adaptive and informed need an app to follow: give app_capacity")


class Steering:
    def __init__(self, scenario: Scenario, capacity: int) -> None:
        self._scenario = scenario
        self._course = Course(scenario.adaptive.clamp(capacity) if scenario.adaptive else capacity)
        self._counts, self._since = Counts(), 0.0

    def capacity(self, active: int, now: float) -> int:
        """Call it each second."""
        app, governor = self._scenario.app, self._scenario.adaptive
        if app and self._scenario.informed:
            return app.capacity_at(now)
        if app and governor:
            app.serve(self._counts, active, now)
            if judged := governor.can_judge(self._counts, now - self._since):
                self._course = governor.steer(self._course, self._counts, active, now)
            if judged or now >= self._since + LONGEST_PERIOD:
                self._counts, self._since = Counts(), now
        return int(self._course.capacity)
