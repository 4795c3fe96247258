"""The words that the dashboard has for names in the code."""

_LABELS = {
    "admit_per_minute": "Most admissions a minute",
    "poll_interval": "Seconds between polls",
    "heartbeat": "Seconds between heartbeats",
    "idle_timeout": "Idle timeout, in seconds",
    "max_stay": "Longest stay, in seconds",
    "retention": "Seconds that a place is kept",
    "max_waiting": "Longest line",
    "max_polls": "Most polls a second",
    "observe": "Only observe",
    "closed_message": "Closing message",
    "url": "Page that it leads to",
}


def label(name: str) -> str:
    words = name.replace("_", " ")
    return _LABELS.get(name, words[:1].upper() + words[1:])
