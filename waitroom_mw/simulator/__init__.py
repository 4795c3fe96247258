"""Trying a sale before it happens: on a virtual clock, or against a running app."""

from waitroom_mw.monitoring.governor import Governor
from waitroom_mw.simulator.app import App
from waitroom_mw.simulator.crowd import Crowd
from waitroom_mw.simulator.engine import simulate
from waitroom_mw.simulator.report import Report
from waitroom_mw.simulator.scenario import Scenario

__all__ = ["App", "Crowd", "Governor", "Report", "Scenario", "simulate"]
