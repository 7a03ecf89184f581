"""Finds the server of a data folder, and starts it in the background if there is none."""

import fcntl
import os
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import msgspec

from turnkeeper.api.errors import Problem, TurnkeeperError
from turnkeeper.settings import ServerAddress, load_settings

START_PATIENCE = 60
RESTART_PATIENCE = 30
MAX_LOG_BYTES = 16 << 20
# The exit statuses of a server that someone ended, or that left of its own accord.
_NOT_FAILURES = (0, -signal.SIGKILL, -signal.SIGTERM, -signal.SIGHUP, -signal.SIGINT)


class LocalServer:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.settings = load_settings(environ)
        self._environ = environ
        # What the server died of, if it went while we were waiting on it and said why.
        self.crash: Problem | None = None

    def holder(self) -> str | None:
        """Return the pid of the server that holds the lock. A pid alone could be a stranger's by now."""
        incarnation = self.incarnation()
        return incarnation and incarnation.partition(" ")[0]

    def incarnation(self) -> str | None:
        return self.settings.server_incarnation()

    def running(self) -> ServerAddress | None:
        holder = self.holder()
        address = self.settings.last_server()
        return address if address and str(address.pid) == holder else None

    def ensure(self, *, after_stop: bool = True) -> ServerAddress:
        if address := self.running():
            return address
        with self._hold_start_lock():
            if not after_stop and self.holder() is None and self.settings.stop_marker.exists():
                raise TurnkeeperError.of(
                    "server_stopped", "Someone ran `turnkeeper stop`, or pressed Ctrl-C."
                )
            self.crash = None if after_stop else _decode_problem(self._read_last_line())
            return self._start()

    @contextmanager
    def _hold_start_lock(self) -> Iterator[None]:
        """Hold the start lock. Of ten commands that race, one starts the server and the rest wait."""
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
        import threading

        child = None
        deadline = time.monotonic() + START_PATIENCE
        logged_before = self._log_size()
        while (address := self.running()) is None:
            # One that was killed as it started is started again; one that gave up has said why.
            status = child.poll() if child else 0
            if self.holder() is None and status is not None and not self._is_restarting():
                if status not in _NOT_FAILURES:
                    raise self._explain_failure(status, logged_before)
                with open(self._log_descriptor(), "ab") as log:
                    logged_before = self._log_size()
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
                raise self._explain_failure(status or None, logged_before)
            time.sleep(0.01)
        if child and child.returncode is None:
            # It outlives us on purpose; without this, Python warns that it is still running.
            child.returncode = 0
            threading.Thread(target=_reap, args=(child.pid,), daemon=True).start()
        return address

    def _is_restarting(self) -> bool:
        """Return whether `turnkeeper serve` has let go of the lock only to start again."""
        lock = self.settings.server_lock
        if not lock.exists() or abs(time.time() - lock.stat().st_mtime) > RESTART_PATIENCE:
            return False
        return lock.read_text().endswith("restarting\n")

    def _log_descriptor(self) -> int:
        log = self.settings.server_log
        if self._log_size() > MAX_LOG_BYTES:
            log.replace(log.with_suffix(".log.1"))
        return os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def _log_size(self) -> int:
        log = self.settings.server_log
        return log.stat().st_size if log.exists() else 0

    def _read_last_line(self, after: int = 0) -> bytes:
        if self._log_size() <= after:
            return b""
        with self.settings.server_log.open("rb") as log:
            log.seek(after)
            return b"".join(log.read().splitlines()[-1:])

    def _explain_failure(self, status: int | None, logged_before: int) -> TurnkeeperError:
        """Explain a start that failed, by what that server itself logged."""
        last = self._read_last_line(logged_before)
        if said := _decode_problem(last):
            return TurnkeeperError(said)
        if os.statvfs(self.settings.home).f_bavail == 0:
            return TurnkeeperError.of("store_full", f"The server has no room in {self.settings.home}.")
        if status is None:
            event = f"was not ready in {START_PATIENCE} seconds"
        elif status < 0:
            event = f"was ended by signal {-status} ({signal.strsignal(-status)}) as it started"
        else:
            event = f"exited with status {status} as it started"
        detail = f"The server {event}. {last.decode(errors='replace')}".strip()
        return TurnkeeperError.of(
            "server_failed", detail, hint=f"The server's log is {self.settings.server_log}."
        )


def _reap(pid: int) -> None:
    """Wait for a server, which would otherwise leave a zombie in a program that outlives it."""
    with suppress(ChildProcessError):
        os.waitpid(pid, 0)


def _decode_problem(line: bytes) -> Problem | None:
    try:
        return msgspec.json.decode(line, type=Problem)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
