"""The gateway and nginx, each in a process of its own."""

import sys
from pathlib import Path

from tests.support.processes import Process, free_port, program


class Gateway(Process):
    def __init__(self, folder, toml, *arguments, env=None):
        port = free_port()
        config = Path(folder, f"{port}.toml")
        config.write_text(toml)
        command = [sys.executable, "-m", "waitroom_mw", "serve", "--config", config, "--port", port]
        super().__init__([*command, *arguments], folder, port, env)


class Nginx(Process):
    """Serves the contents of an http block, on a free port in place of 8080."""

    def __init__(self, folder, http):
        port = free_port()
        kinds = ("client_body", "fastcgi", "proxy", "scgi", "uwsgi")
        temporary = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        config = Path(folder, f"{port}.conf")
        config.write_text(
            f"daemon off; master_process off; pid {port}.pid; events {{}}\n"
            f"http {{ access_log off; {temporary}\n{http.replace(':8080', f':{port}')}\n}}"
        )
        super().__init__([program("nginx"), "-p", folder, "-c", config, "-e", "stderr"], folder, port)
