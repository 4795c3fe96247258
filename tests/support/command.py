import os
import subprocess
import sys

from tests.support.processes import ROOT


def waitroom(*arguments, input=None, **env):
    """Runs the command as a user would."""
    command = [sys.executable, "-m", "waitroom_mw", *map(str, arguments)]
    env = {**os.environ, "PYTHONPATH": str(ROOT), **env}
    return subprocess.run(command, capture_output=True, text=True, input=input or "", env=env, timeout=120)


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
