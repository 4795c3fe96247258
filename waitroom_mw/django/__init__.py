"""Django's sessions on our session store. See docs/django.md."""

try:
    from waitroom_mw.django.middleware import SessionMiddleware
    from waitroom_mw.django.sessions import aend_sessions, end_sessions
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}: install waitroom-mw[django]", name=error.name) from None

__all__ = ["SessionMiddleware", "aend_sessions", "end_sessions"]
