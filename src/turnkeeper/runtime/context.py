"""The stores and the placement that requests and hosts work with."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from turnkeeper.api.options import Options
from turnkeeper.runtime.clone_store import CloneStore
from turnkeeper.runtime.secrets import SecretStore
from turnkeeper.runtime.trash_store import TrashStore
from turnkeeper.settings import Settings
from turnkeeper.store.database import Database, open_engine
from turnkeeper.store.journal import Journal
from turnkeeper.store.queries import Queries
from turnkeeper.store.vault import FileVault


@dataclass(frozen=True)
class Storage:
    """Everything that a process keeps sessions in."""

    settings: Settings
    database: Database
    journal: Journal
    queries: Queries
    secret_store: SecretStore
    clones: CloneStore
    trash: TrashStore


@contextmanager
def open_storage(settings: Settings, worker: str | None = None) -> Iterator[Storage]:
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    database = Database(open_engine(settings, worker))
    try:
        journal = Journal(database, worker)
        queries = Queries(database, settings.home, worker)
        secret_store = SecretStore(FileVault(settings), journal, settings)
        yield Storage(
            settings,
            database,
            journal,
            queries,
            secret_store,
            CloneStore(settings),
            TrashStore(settings, journal),
        )
    finally:
        database.close()


class Placement(Protocol):
    """Where sessions run. A host learns of all else through the journal."""

    async def check(self, session_id: str, workspace: Path, options: Options) -> None:
        """Raise if it is already plain that Codex could not run such a session."""

    async def ensure_hosted(self, session_id: str) -> None:
        """Give the session a host, unless it has one."""

    def hold(self, folder: Path) -> AbstractContextManager[None]:
        """Keep turns that write out of a folder. Refuses if one is at work there."""


class Hosts(Protocol):
    """What a server must settle before it exits."""

    @property
    def busy(self) -> bool:
        """Whether a turn is running or waiting here."""

    async def stop(self) -> None:
        """Interrupt the turns, and leave no process."""

    async def leave(self) -> None:
        """Leave running turns for the next server."""


@dataclass(frozen=True)
class Runtime(Storage):
    """What a request works with: the storage, and a way to get a session hosted."""

    placement: Placement
