import contextlib
import io
import logging
import os
import sys
from typing import NamedTuple
from unittest import mock

from waitroom_mw.cli import main


class Result(NamedTuple):
    returncode: int
    stdout: str
    stderr: str


def waitroom(*arguments, input="", **env):
    """Runs the command's entry point in this process, since a new one costs a second."""
    out, errors, logger = io.StringIO(), io.StringIO(), logging.getLogger("waitroom_mw")
    with contextlib.ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        stack.enter_context(mock.patch.dict(os.environ, env))
        typed = io.BytesIO(input.encode())
        typed.name = "<stdin>"
        streams = {"stdin": io.TextIOWrapper(typed), "stdout": out, "stderr": errors}
        stack.enter_context(mock.patch.multiple(sys, argv=["waitroom", *map(str, arguments)], **streams))
        try:
            main()
        except SystemExit as exit:
            code = exit.code
    if isinstance(code, str):  # as the interpreter does
        return Result(1, out.getvalue(), f"{errors.getvalue()}{code}\n")
    return Result(code or 0, out.getvalue(), errors.getvalue())


def succeeds(*arguments, **options):
    result = waitroom(*arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def fails(*arguments, **options):
    """The one line of the error."""
    result = waitroom(*arguments, **options)
    assert result.returncode != 0, result.stdout
    (line,) = result.stderr.splitlines()
    return line
