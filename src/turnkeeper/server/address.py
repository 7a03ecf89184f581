"""A data folder's one server: its lock, its socket, and the file that tells clients where it is."""

import contextlib
import fcntl
import os
import random
import secrets
import signal
import socket
import time
from typing import IO
from urllib.parse import urlsplit

import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.files import write_private
from turnkeeper.settings import ServerAddress, Settings

LOCK_PATIENCE = 2
TAKEOVER_PATIENCE = 30
# Below the ports that the system gives to outgoing connections, one of which could take ours.
PORTS = range(20000, 32000)


def lock_data_folder(settings: Settings, *, background: bool) -> IO[str]:
    """Take the data folder's lock.

    It is held until the process exits. A server that a command started gives way to `serve`.
    """
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = settings.server_lock.open("a+")
    settled = time.monotonic() + 0.2
    deadline = time.monotonic() + LOCK_PATIENCE
    asked = None
    while True:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # From here on, an earlier `stop` is not why no server answers.
            settings.stop_marker.unlink(missing_ok=True)
            lock.truncate(0)
            print(os.getpid(), "background" if background else "serve", time.time_ns(), file=lock, flush=True)
            return lock
        pid, mode, *_ = *settings.server_lock.read_text().split(), "", ""
        # Only after a while: the file may still name a dead server, while a client probes the lock.
        if mode == "background" and not background and pid != asked and time.monotonic() > settled:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGTERM)
            deadline = time.monotonic() + TAKEOVER_PATIENCE
            asked = pid
        if time.monotonic() > deadline:
            raise TurnkeeperError.of("server_running", f"Process {pid} already serves {settings.home}.")
        time.sleep(0.01)


def listen(settings: Settings, previous: ServerAddress | None) -> socket.socket:
    """Listen on the port that is set, or else on the last server's if it is still free."""
    ports = [settings.port] if settings.port is not None else random.sample(PORTS, 20)
    if settings.port is None and previous and (last := urlsplit(previous.url).port):
        ports.insert(0, last)
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    for port in ports:
        try:
            return socket.create_server((settings.host, port), family=family, backlog=2048)
        except OSError as error:
            failure = f"Cannot listen on {settings.host} port {port}: {error.strerror}"
    raise TurnkeeperError.of("settings_invalid", failure, hint="Choose another --host or --port.")


def choose_token(settings: Settings, previous: ServerAddress | None) -> str:
    return settings.token or (previous.token if previous else f"tk_{secrets.token_urlsafe(32)}")


def publish(settings: Settings, listener: socket.socket) -> ServerAddress:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    address = ServerAddress(url, settings.token or "", os.getpid())
    write_private(settings.server_file, msgspec.json.encode(address))
    return address
