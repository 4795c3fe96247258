"""Django's sessions on our session store. See docs/django.md."""

from waitroom_mw.django.middleware import SessionMiddleware
from waitroom_mw.django.sessions import aend_sessions, end_sessions

__all__ = ["SessionMiddleware", "aend_sessions", "end_sessions"]
