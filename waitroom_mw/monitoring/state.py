"""The row in which the workers keep the alerts' evaluation."""

import json
from typing import Any

STATE_KEPT = 30 * 86_400
INCIDENT_KEPT = 86_400


def load_state(text: str) -> dict[str, Any]:
    """An empty text gives the state before the first evaluation."""
    return {
        "batches": [],
        "incidents": [],
        "number": 0,
        "totals": {},
        "inside": {},
        "closed": [],
        **json.loads(text or "{}"),
    }
