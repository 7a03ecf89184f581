"""A PostgreSQL and a Temporal of one's own, on loopback."""

import contextlib
import glob
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import psycopg

START_SECONDS = 120


def free_port() -> int:
    """Return a free port.

    Below the ports that the system gives to outgoing connections, so it stays free over a restart.
    """
    while True:
        with (
            contextlib.suppress(OSError),
            socket.create_server(("127.0.0.1", 10000 + secrets.randbelow(10000))) as probe,
        ):
            return int(probe.getsockname()[1])


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def postgres_programs() -> Path | None:
    """Return the folder of PostgreSQL's programs. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


class Started(ABC):
    """A service that runs inside a `with`, and is cleaned up even if it does not start."""

    @abstractmethod
    def start(self) -> None: ...

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    @abstractmethod
    def __exit__(self, *_: object) -> None: ...


class Daemon(Started):
    """A child process that can be stopped, killed and started again."""

    stop_signal = signal.SIGTERM

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        ready: Callable[[], bool],
        env: Mapping[str, str] | None = None,
        **popen: Any,
    ) -> None:
        self.command = command
        self.log = log
        self.env = env
        self._ready = ready
        self._popen = popen
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        assert self._process, "it has not been started"
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def launch(self) -> None:
        self.log.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.log.parent,
                env=self.env,
                start_new_session=True,
                **self._popen,
            )

    def start(self) -> None:
        if not self.running:
            self.launch()
        deadline = time.monotonic() + START_SECONDS
        while not self._ready():
            if not self.running or time.monotonic() > deadline:
                raise RuntimeError(
                    f"{type(self).__name__} did not start. {self.log} ends:\n{self.log.read_text()[-2000:]}"
                )
            time.sleep(0.05)

    def send(self, number: signal.Signals) -> None:
        if self._process:
            self._process.send_signal(number)

    def stop(self, number: signal.Signals | None = None) -> None:
        self.send(number or self.stop_signal)
        self.send(signal.SIGCONT)
        if self._process:
            self._process.wait()

    def __exit__(self, *_: object) -> None:
        self.stop()


class Postgres(Daemon):
    """A PostgreSQL server, whose data is in a temporary folder and goes with it."""

    # PostgreSQL's "fast" shutdown; with SIGTERM it would wait for its clients.
    stop_signal = signal.SIGINT

    def __init__(self) -> None:
        programs = postgres_programs()
        if programs is None:
            raise FileNotFoundError("PostgreSQL is not installed: there is no initdb.")
        self.port = free_port()
        self._password = secrets.token_hex(16)
        self.folder = folder = Path(tempfile.mkdtemp(prefix="turnkeeper-postgres-"))
        (folder / "password").write_text(self._password)
        account: dict[str, Any] = {}
        # It refuses to run as root.
        if os.getuid() == 0:
            nobody = pwd.getpwnam("nobody")
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        flags = "-D data -U turnkeeper -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [programs / "initdb", *flags.split()], cwd=folder, check=True, capture_output=True, **account
        )
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        super().__init__([*map(str, command)], folder / "postgres.log", self._answers, **account)

    def url(self, database: str = "postgres", user: str = "turnkeeper") -> str:
        return f"postgresql://{user}:{self._password}@127.0.0.1:{self.port}/{database}"

    def new_database(self) -> str:
        """Create an empty database, and return its URL."""
        name = f"turnkeeper_{secrets.token_hex(4)}"
        self._execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def new_user(self, name: str) -> str:
        """Create a user that can be `shut_out` by itself, and return its URL."""
        self._execute(f"CREATE USER {name} SUPERUSER PASSWORD '{self._password}'")
        return self.url(user=name)

    @contextlib.contextmanager
    def shut_out(self, user: str) -> Iterator[None]:
        self._execute(f"ALTER USER {user} NOLOGIN")
        try:
            self._execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{user}'")
            yield
        finally:
            self._execute(f"ALTER USER {user} LOGIN")

    def _execute(self, statement: str) -> None:
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement.encode())

    def _answers(self) -> bool:
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True
        return False

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)


class Temporal(Daemon):
    """The development server, with a database file so that it remembers over a restart."""

    stop_signal = signal.SIGKILL
    # Beside `default`, for a second cluster.
    OTHER_NAMESPACE = "other"

    def __init__(self, folder: Path) -> None:
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        flags = f"--headless --ip 127.0.0.1 --port {port} --db-filename temporal.db --log-level error"
        super().__init__(
            ["temporal", "server", "start-dev", "--namespace", self.OTHER_NAMESPACE, *flags.split()],
            folder / "temporal.log",
            lambda: accepts(port),
            {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(folder)},
        )
