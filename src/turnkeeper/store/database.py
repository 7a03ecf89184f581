"""Runs synchronous SQL for asynchronous callers: on a few threads, but SQLite's writes on one."""

import asyncio
import queue
import sqlite3
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, create_engine, event, text
from sqlalchemy.exc import DBAPIError

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.settings import Settings
from turnkeeper.store import postgres
from turnkeeper.store.migrations import migrate
from turnkeeper.store.prepared import Prepared

T = TypeVar("T")
Job = Callable[[Connection], T]
_Write = tuple[Job[Any], Future[Any]]

READERS = 4
# The first with RETURNING.
MIN_SQLITE = (3, 35)
_BEGIN = Prepared(text("BEGIN IMMEDIATE"))
_SQLITE_FAULTS = {
    sqlite3.SQLITE_FULL: "store_full",
    sqlite3.SQLITE_CORRUPT: "store_corrupt",
    sqlite3.SQLITE_NOTADB: "store_corrupt",
    sqlite3.SQLITE_BUSY: "store_unavailable",
    sqlite3.SQLITE_CANTOPEN: "store_unavailable",
    sqlite3.SQLITE_IOERR: "store_unavailable",
    sqlite3.SQLITE_LOCKED: "store_unavailable",
    sqlite3.SQLITE_NOMEM: "store_unavailable",
    sqlite3.SQLITE_PROTOCOL: "store_unavailable",
    sqlite3.SQLITE_READONLY: "store_unavailable",
}


def database_file(home: Path) -> Path:
    return home / "turnkeeper.db"


def require_sqlite_version() -> str:
    """Return the version of Python's SQLite. Raises `store_refused` if it is too old."""
    version = ".".join(map(str, sqlite3.sqlite_version_info))
    if sqlite3.sqlite_version_info < MIN_SQLITE:
        needed = f"SQLite {MIN_SQLITE[0]}.{MIN_SQLITE[1]} or newer"
        detail = f"This Python has SQLite {version}; Turnkeeper needs {needed}."
        hint = f"Install Turnkeeper with a Python that has {needed}, such as one from `uv python install`."
        raise TurnkeeperError.of("store_refused", detail, hint=hint)
    return version


def open_engine(settings: Settings, worker: str | None = None) -> Engine:
    if settings.database_url:
        return postgres.open_engine(settings, worker, READERS + postgres.WRITERS)
    require_sqlite_version()
    path = database_file(settings.home)
    # Not on an existing file: closing any descriptor of it would drop SQLite's locks in this process.
    if not path.exists():
        path.touch(mode=0o600)
    elif path.stat().st_size == 0 and any(settings.home.glob("sessions/*")):
        # SQLite would take it for a new database, and every session's files for leftovers.
        raise TurnkeeperError.of("store_corrupt", f"{path} is empty, but the data folder has sessions.")
    engine = create_engine(
        URL.create("sqlite", database=str(path)), hide_parameters=True, pool_size=READERS + 1
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None
        connection.executescript(
            "PRAGMA busy_timeout=30000; PRAGMA auto_vacuum=INCREMENTAL; PRAGMA journal_mode=WAL;"
            "PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA foreign_keys=ON;"
        )

    return engine


def _store_error(error: DBAPIError, engine: Engine) -> TurnkeeperError:
    cause = error.orig
    if engine.dialect.name == "postgresql":
        return TurnkeeperError.of(postgres.classify(error), str(cause))
    # The low byte of an extended result code is the primary one.
    code = _SQLITE_FAULTS.get(getattr(cause, "sqlite_errorcode", 0) & 0xFF, "store_refused")
    return TurnkeeperError.of(code, f"{engine.url.database}: {cause}")


class Database:
    """Runs reads and writes off the event loop.

    A write may be run again, so it must be repeatable, and have no effect outside the database.

    On SQLite, writes that arrive together share one transaction, and so one fsync; if one raises,
    each is run again by itself. PostgreSQL shares fsyncs on its own, and two machines' batches would
    deadlock, so there each write is a transaction, and what it reads and then changes needs a lock.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._batching = engine.dialect.name == "sqlite"
        # Saves a read two round trips.
        self._reading = engine if self._batching else engine.execution_options(isolation_level="AUTOCOMMIT")
        if not self._batching:
            self._read(postgres.require_own_session)
        self.write_now(migrate)
        self._writes: queue.SimpleQueue[_Write | None] = queue.SimpleQueue()
        self._writers = [
            threading.Thread(target=self._write_until_closed, name="store-writer", daemon=True)
            for _ in range(1 if self._batching else postgres.WRITERS)
        ]
        for writer in self._writers:
            writer.start()
        self._readers = ThreadPoolExecutor(READERS, "store-reader")

    async def write(self, job: Job[T]) -> T:
        """Run a job in a transaction. Returns once the job's changes are on disk."""
        done: Future[T] = Future()
        self._writes.put((job, done))
        return await asyncio.wrap_future(done)

    def write_now(self, job: Job[object]) -> None:
        """Run a job in a transaction, blocking. It is for start-up."""
        self._transact([job])

    async def read(self, job: Job[T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._readers, self._read, job)

    def close(self) -> None:
        for _ in self._writers:
            self._writes.put(None)
        for writer in self._writers:
            writer.join()
        self._readers.shutdown()
        self.engine.dispose()

    def _read(self, job: Job[T], *, again: bool = True) -> T:
        try:
            with self._reading.connect() as connection:
                return job(connection)
        except DBAPIError as error:
            if again and error.connection_invalidated:
                return self._read(job, again=False)
            raise _store_error(error, self.engine) from error

    def _transact(self, jobs: list[Job[Any]], *, again: bool = True) -> list[Any]:
        committing = False
        try:
            with self.engine.begin() as connection:
                if connection.dialect.name == "sqlite":
                    _BEGIN.run(connection)
                results = [job(connection) for job in jobs]
                committing = True
            return results
        except DBAPIError as error:
            # Never once the commit has been sent: it may have happened.
            if again and not committing and postgres.is_retryable(error):
                return self._transact(jobs, again=False)
            raise _store_error(error, self.engine) from error

    def _write_until_closed(self) -> None:
        closed = False
        while not closed:
            waiting = [self._writes.get()]
            waiting += [self._writes.get() for _ in range(self._writes.qsize() if self._batching else 0)]
            closed = None in waiting
            if writes := [write for write in waiting if write and write[1].set_running_or_notify_cancel()]:
                self._commit(writes)

    def _commit(self, writes: list[_Write]) -> None:
        try:
            results = self._transact([job for job, _ in writes])
        except Exception as error:
            for write in writes:
                if len(writes) == 1:
                    write[1].set_exception(error)
                else:
                    self._commit([write])
        else:
            for (_, done), result in zip(writes, results, strict=True):
                done.set_result(result)
