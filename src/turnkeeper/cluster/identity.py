"""A worker is its data folder: one that restarts there is the same worker."""

import os
import re
import secrets
import signal
import socket
import time

from turnkeeper.client.local import LocalServer
from turnkeeper.files import write_private
from turnkeeper.settings import Settings

DRAIN_SIGNAL = signal.SIGUSR1


def load_worker_id(settings: Settings) -> str:
    """Return this worker's id, making one on first use.

    It names a PostgreSQL channel and connection too, so it is short and plain.
    """
    path = settings.home / "worker.id"
    if not path.exists():
        machine = re.sub(r"[^a-z0-9]+", "-", socket.gethostname().partition(".")[0].lower())[:40]
        write_private(path, f"{machine}-{secrets.token_hex(4)}".encode())
    return path.read_text()


def write_pid_file(settings: Settings) -> None:
    """Write the pid that `drain` signals. Call it only once the signals are handled."""
    write_private(settings.home / "worker.pid", str(os.getpid()).encode(), durable=False)


def drain(settings: Settings) -> bool:
    """Have this data folder's worker finish its turns and leave. False if none is running."""
    folder = LocalServer(os.environ)
    pid_file = settings.home / "worker.pid"
    running = folder.incarnation()
    # The lock could be a server's, which the signal would kill.
    if not (running and pid_file.exists() and folder.holder() == (pid := pid_file.read_text())):
        return False
    os.kill(int(pid), DRAIN_SIGNAL)
    while folder.incarnation() == running:
        time.sleep(0.05)
    return True
