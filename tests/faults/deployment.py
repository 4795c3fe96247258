"""Worker processes and the Redis processes behind them."""

import contextlib
import signal
import socket
import threading
import time

import redis

from tests.support.processes import RedisServer, Uvicorn, eventually, free_port
from tests.support.shop import SECRET

ROOM_KEY = "waitroom:v1:{default}:"


class Deployment:
    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.workers, self.retired = [], []
        self.options = {"secret": SECRET, "capacity": 3, "poll_interval": [1, 3], "idle_timeout": 6}

    def start_redis(self, *options):
        return self.stack.enter_context(RedisServer(self.folder, *options))

    def single(self):
        self.redis = self.start_redis()
        self.options["store"] = self.redis.url

    def sentinel(self):
        self.redis = self.start_redis("--repl-diskless-sync-delay", 0)
        replica = self.start_redis("--replicaof", "127.0.0.1", self.redis.port)
        eventually(lambda: replica.do("INFO", "replication")["master_link_status"] == "up")
        config = self.folder / "sentinel.conf"
        monitor = f"sentinel monitor shop 127.0.0.1 {self.redis.port} 1"
        config.write_text(f"{monitor}\nsentinel down-after-milliseconds shop 1500\n")
        sentinel = self.start_redis(config, "--sentinel")
        eventually(lambda: "+slave" in sentinel.output)
        self.options["store"] = f"redis+sentinel://127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}/shop"

    def cluster(self):
        nodes = []
        for first, last in ((0, 5460), (5461, 10922), (10923, 16383)):
            bus = free_port()
            flags = (
                "--cluster-enabled",
                "yes",
                "--cluster-port",
                bus,
                "--cluster-config-file",
                f"{bus}.conf",
            )
            node = self.start_redis(*flags)
            node.do("CLUSTER", "ADDSLOTSRANGE", first, last)
            for other in nodes:
                other.do("CLUSTER", "MEET", "127.0.0.1", node.port, bus)
            nodes.append(node)
            if first <= redis.crc.key_slot(ROOM_KEY.encode()) <= last:
                self.redis = node
        eventually(lambda: all("cluster_state:ok" in node.do("CLUSTER", "INFO") for node in nodes))
        self.options["store"] = "redis+cluster://" + ",".join(f"127.0.0.1:{node.port}" for node in nodes)

    def new_worker(self, skew=0, **options):
        options = {**self.options, "heartbeat": 1, **options}
        worker = Uvicorn(
            self.folder,
            "tests.faults.worker:create",
            "--factory",
            "--timeout-keep-alive",
            600,
            env={"SKEW": f"{skew}"},
            **options,
        )
        self.workers.append(self.stack.enter_context(worker))

    def end_worker(self, how=signal.SIGTERM):
        self.retired.append(worker := self.workers.pop(0))
        worker.signal(how)
        worker.process.wait(20)

    def deploy(self, **options):
        """A rolling restart."""
        for _ in range(len(self.workers)):
            self.new_worker(**options)
            self.end_worker()


class Cable:
    """A TCP relay to Redis, with a `delay` each way. While it is cut, bytes vanish and nothing closes."""

    def __init__(self, port, delay=0):
        self.cut, self._era, self._delay = False, 0, delay
        self._port, self._listener = port, socket.create_server(("127.0.0.1", free_port()))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        threading.Thread(target=self._accept, daemon=True).start()

    def forget_connections(self):
        """As a NAT does: those that are open carry nothing more, and nobody is told."""
        self._era += 1

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._relay, args=(*ends, self._era), daemon=True).start()

    def _relay(self, source, sink, era):
        with source, contextlib.suppress(OSError):
            while data := source.recv(65536):
                time.sleep(self._delay)
                if not self.cut and era == self._era:
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
