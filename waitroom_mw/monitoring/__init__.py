"""Alerts on a room's signals and the app's own, and a capacity that follows the app's health."""

from waitroom_mw.monitoring.adaptive import AdaptiveCapacity
from waitroom_mw.monitoring.alerting import Alerts
from waitroom_mw.monitoring.defaults import DEFAULT_CONDITIONS

__all__ = ["DEFAULT_CONDITIONS", "AdaptiveCapacity", "Alerts"]
