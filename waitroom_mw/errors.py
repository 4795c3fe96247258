"""The exceptions that an app can meet. Waiting and admission are return values, never exceptions."""


class ConfigError(ValueError):
    """An option is wrong. The message names it, its value and the fix."""


class StoreUnavailableError(RuntimeError):
    """Redis did not answer in time, or refused the command."""
