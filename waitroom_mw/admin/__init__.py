"""The control room: a dashboard, an HTTP API and Prometheus metrics."""

from waitroom_mw.admin.feature import Admin

__all__ = ["Admin"]
