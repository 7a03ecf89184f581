"""Runs synchronous SQL for asynchronous callers: writes on one thread, reads on a few."""

import asyncio
import queue
import sqlite3
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import DBAPIError

from turnkeeper.protocol.errors import TurnkeeperError
from turnkeeper.settings import Settings
from turnkeeper.store.migrations import migrate

T = TypeVar("T")
Job = Callable[[Connection], T]
_Write = tuple[Job[Any], Future[Any]]

READERS = 4


def database_file(home: Path) -> Path:
    return home / "turnkeeper.db"


def open_engine(settings: Settings) -> Engine:
    if settings.database_url:
        url = make_url(settings.database_url)
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        return create_engine(url, hide_parameters=True, pool_size=READERS + 1)
    path = database_file(settings.home)
    # Not on an existing file: closing any descriptor of it would drop SQLite's locks in this process.
    if not path.exists():
        path.touch(mode=0o600)
    engine = create_engine(
        URL.create("sqlite", database=str(path)), hide_parameters=True, pool_size=READERS + 1
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None
        connection.executescript(
            "PRAGMA busy_timeout=30000; PRAGMA auto_vacuum=INCREMENTAL; PRAGMA journal_mode=WAL;"
            "PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON;"
        )

    return engine


def _store_error(error: DBAPIError) -> TurnkeeperError:
    cause = error.orig
    full = (
        getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        or getattr(cause, "sqlstate", None) == "53100"
    )
    return TurnkeeperError.of("store_full" if full else "store_unavailable", str(cause))


class Database:
    """Writes that arrive together share one transaction, and so one fsync.

    If one of them raises, each is run again by itself. So a write must be repeatable, and must
    have no effect outside the database.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._transact([migrate])
        self._writes: queue.SimpleQueue[_Write | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write_until_closed, name="store-writer", daemon=True)
        self._writer.start()
        self._readers = ThreadPoolExecutor(READERS, "store-reader")

    async def write(self, job: Job[T]) -> T:
        """Returns once the job's changes are on disk."""
        done: Future[T] = Future()
        self._writes.put((job, done))
        return await asyncio.wrap_future(done)

    async def read(self, job: Job[T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._readers, self._read, job)

    def close(self) -> None:
        self._writes.put(None)
        self._writer.join()
        self._readers.shutdown()
        self.engine.dispose()

    def _read(self, job: Job[T]) -> T:
        try:
            with self.engine.connect() as connection:
                return job(connection)
        except DBAPIError as error:
            raise _store_error(error) from error

    def _transact(self, jobs: list[Job[Any]]) -> list[Any]:
        try:
            with self.engine.begin() as connection:
                if connection.dialect.name == "sqlite":
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                return [job(connection) for job in jobs]
        except DBAPIError as error:
            raise _store_error(error) from error

    def _write_until_closed(self) -> None:
        closed = False
        while not closed:
            waiting = [self._writes.get()]
            waiting += [self._writes.get() for _ in range(self._writes.qsize())]
            closed = None in waiting
            if writes := [write for write in waiting if write and write[1].set_running_or_notify_cancel()]:
                self._commit(writes)

    def _commit(self, writes: list[_Write]) -> None:
        try:
            results = self._transact([job for job, _ in writes])
        except Exception as error:
            # With the connection gone, the commit may have happened: running it again could double it.
            lost_connection = getattr(error.__cause__, "connection_invalidated", False)
            for write in writes:
                if len(writes) == 1 or lost_connection:
                    write[1].set_exception(error)
                else:
                    self._commit([write])
        else:
            for (_, done), result in zip(writes, results, strict=True):
                done.set_result(result)
