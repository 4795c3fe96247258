"""Alerts on streaming windows. There is no I/O here, and time is passed in. docs/alerts.md has the rules."""

from waitroom_mw.alerts.condition import Condition
from waitroom_mw.alerts.evaluator import Evaluator
from waitroom_mw.alerts.files import load_conditions
from waitroom_mw.alerts.records import Event, Point
from waitroom_mw.alerts.summary import Summary

__all__ = ["Condition", "Evaluator", "Event", "Point", "Summary", "load_conditions"]
