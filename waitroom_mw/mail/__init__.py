"""Mail a visitor when their turn is near, so that they can close the page. Needs the `mail` extra."""

from waitroom_mw.mail.feature import Mail

__all__ = ["Mail"]
