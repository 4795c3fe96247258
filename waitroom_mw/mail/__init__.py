"""Mail a visitor when their turn is near, so that they can close the page. Needs the `mail` extra."""

try:
    from waitroom_mw.mail.feature import Mail
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}: install waitroom-mw[mail]", name=error.name) from None

__all__ = ["Mail"]
