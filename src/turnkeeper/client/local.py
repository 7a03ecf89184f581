"""Finds the server of a data folder, and starts it in the background if there is none."""

import fcntl
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import msgspec

from turnkeeper.protocol.errors import Problem, TurnkeeperError
from turnkeeper.settings import ServerAddress, load_settings

START_PATIENCE = 60
RESTART_PATIENCE = 30
MAX_LOG_BYTES = 16 << 20


class LocalServer:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.settings, self._environ = load_settings(environ), environ

    def holder(self) -> str | None:
        """The pid of the server that holds the lock. A pid alone could be a stranger's by now."""
        incarnation = self.incarnation()
        return incarnation and incarnation.partition(" ")[0]

    def incarnation(self) -> str | None:
        return self.settings.server_incarnation()

    def running(self) -> ServerAddress | None:
        holder, address = self.holder(), self.settings.last_server()
        return address if address and str(address.pid) == holder else None

    def ensure(self, *, after_stop: bool = True) -> ServerAddress:
        if address := self.running():
            return address
        with self._starting():
            if not after_stop and self.holder() is None and self.settings.stop_marker.exists():
                raise TurnkeeperError.of("server_stopped", "Someone ran `turnkeeper stop`.")
            return self._start()

    @contextmanager
    def _starting(self) -> Iterator[None]:
        """Of ten commands that race, one starts the server and the rest wait."""
        try:
            self.settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = (self.settings.home / "start.lock").open("w")
        except OSError as error:
            raise TurnkeeperError.of(
                "settings_invalid", f"The data folder cannot be used: {error}"
            ) from error
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _start(self) -> ServerAddress:
        import subprocess

        child, deadline = None, time.monotonic() + START_PATIENCE
        while (address := self.running()) is None:
            # One that was killed as it started is started again; one that gave up has said why.
            status = child.poll() if child else -1
            if self.holder() is None and status is not None and not self._restarting():
                if status > 0:
                    raise self._failure()
                with open(self._log_descriptor(), "ab") as log:
                    child = subprocess.Popen(
                        # -P, and not in the workspace: nothing that the agent wrote gets imported.
                        [sys.executable, "-P", "-m", "turnkeeper", "serve", "--background", "--json"],
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        cwd=self.settings.home,
                        env={**self._environ, "TURNKEEPER_HOME": str(self.settings.home)},
                        start_new_session=True,
                    )
            if time.monotonic() > deadline:
                raise self._failure()
            time.sleep(0.01)
        if child:
            # It outlives us on purpose; without this, Python warns that it is still running.
            child.returncode = 0
        return address

    def _restarting(self) -> bool:
        """Whether `turnkeeper serve` has let go of the lock only to start again."""
        lock = self.settings.server_lock
        if not lock.exists() or time.time() - lock.stat().st_mtime > RESTART_PATIENCE:
            return False
        return lock.read_text().endswith("restarting\n")

    def _log_descriptor(self) -> int:
        log = self.settings.server_log
        if log.exists() and log.stat().st_size > MAX_LOG_BYTES:
            log.replace(log.with_suffix(".log.1"))
        return os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def _failure(self) -> TurnkeeperError:
        log = self.settings.server_log
        last = (log.read_bytes().splitlines() if log.exists() else [])[-1:] or [b""]
        try:
            return TurnkeeperError(msgspec.json.decode(last[0], type=Problem))
        except msgspec.DecodeError:
            detail = f"The server did not start: {last[0].decode(errors='replace')}"
            return TurnkeeperError.of("server_failed", detail, hint=f"Its log is {log}.")
