"""Plumbing that knows no room: Redis, background tasks, time, signatures and cookies."""
