"""Starts a data folder's gateway, and waits for it to serve a sandbox."""

import contextlib
import fcntl
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import BinaryIO

import turnkeeper
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.sandbox.instance import WAKE_FIFO, Sandbox

LOCK = "gateway.lock"
LOG = "gateway.log"
# In a sandbox's folder. The gateway holds it while it listens there.
SERVED_LOCK = "served.lock"
_CONNECT_SECONDS = 30
_STOP_SECONDS = 10
# A server that leaves ends its children, so the gateway must not be one. It inherits the lock, and so
# holds it from its first instant to its last. Its pid goes into the lock's file.
_DETACH = 'exec 3>&0; "$@" & echo $! >&3'


def ensure_gateway(sandboxes: Path) -> None:
    """Start the gateway unless it runs. It does not wait, and is cheap enough to call at every poll."""
    sandboxes.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (sandboxes / LOCK).open("ab") as lock:
        if not _try_lock(lock):
            return
        with contextlib.suppress(FileExistsError):
            os.mkfifo(sandboxes / WAKE_FIFO, 0o600)
        lock.truncate(0)
        daemon = [sys.executable, "-P", "-m", "turnkeeper.sandbox.gateway.daemon", str(sandboxes)]
        with (sandboxes / LOG).open("ab") as log:
            subprocess.run(
                ["/bin/sh", "-c", _DETACH, "sh", *daemon],
                stdin=lock,
                stdout=log,
                stderr=log,
                cwd="/",
                env={"PYTHONPATH": str(Path(turnkeeper.__file__).parent.parent)},
                start_new_session=True,
                check=True,
            )


def revive_gateway(sandbox: Sandbox) -> None:
    """Start the gateway if there is a sandbox for it to serve and watch, and it has died."""
    if sandbox.folder.exists():
        ensure_gateway(sandbox.folder.parent)


def stop_gateway(sandboxes: Path) -> None:
    """Have the gateway exit, and wait briefly until it has."""
    fifo = sandboxes / WAKE_FIFO
    with contextlib.suppress(FileNotFoundError), fifo.open("r+b", buffering=0) as wake:
        # It exits when it wakes and finds its FIFO gone.
        fifo.unlink()
        wake.write(b"\n")
        deadline = time.monotonic() + _STOP_SECONDS
        with (sandboxes / LOCK).open("rb") as lock:
            while not _try_lock(lock) and time.monotonic() < deadline:
                time.sleep(0.005)


def _try_lock(lock: BinaryIO, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(lock, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def connect_gateway(sandbox: Sandbox) -> None:
    """Wait until the gateway listens in a running sandbox, if that has network rules. It blocks."""
    deadline = time.monotonic() + _CONNECT_SECONDS
    while sandbox.channel.read_rules() and sandbox.find_init():
        with contextlib.suppress(FileNotFoundError), (sandbox.folder / SERVED_LOCK).open("rb") as lock:
            if not _try_lock(lock, fcntl.LOCK_SH):
                return
        _pause(sandbox, deadline)


def connect_model(sandbox: Sandbox) -> None:
    """Wait until the gateway serves an agent's model calls, if they have a route. It blocks."""
    deadline = time.monotonic() + _CONNECT_SECONDS
    route = sandbox.meter.read_route()
    while route and not sandbox.meter.is_served and (route.network or sandbox.find_init()):
        _pause(sandbox, deadline)


def _pause(sandbox: Sandbox, deadline: float) -> None:
    if time.monotonic() > deadline:
        hint = f"See {sandbox.folder.parent / LOG}."
        raise TurnkeeperError.of("sandbox_unavailable", "The network gateway did not start.", hint=hint)
    ensure_gateway(sandbox.folder.parent)
    time.sleep(0.005)
