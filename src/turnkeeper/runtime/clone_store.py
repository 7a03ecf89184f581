"""Where the files of a `repository` session rest between turns. On one machine, that is its folder."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from weakref import WeakValueDictionary

from turnkeeper.api.sessions import Source
from turnkeeper.files import remove_tree
from turnkeeper.journal.state import State
from turnkeeper.redaction import Redactor
from turnkeeper.runtime.git_sync import sync_git, sync_git_or_warn
from turnkeeper.settings import Settings
from turnkeeper.store.database import Job
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.clones.remotes import Remotes, to_folder_name
from turnkeeper.workspace.copies import copy_folder
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.git import find_git_dirs
from turnkeeper.workspace.private_git.folder import PrivateGit

# In the vault: the command that prepares each copy of a session's clone.
SETUP_KEY = "setup"
_SETUP_MARK = "setup-done"


@dataclass(frozen=True)
class Clone:
    """A session's files on this machine."""

    session_id: str
    source: Source
    folder: Path

    @classmethod
    def of(cls, settings: Settings, session_id: str, source: Source) -> Self:
        return cls(session_id, source, settings.session_folder(session_id))

    @property
    def workspace(self) -> Path:
        return self.folder / "worktree" / to_folder_name(self.source.repository)

    @property
    def setup_mark(self) -> Path:
        """Exists once the set-up command has run in this copy."""
        return self.folder / _SETUP_MARK


@dataclass(frozen=True)
class Save:
    # To run in the transaction that journals the change; None if the files are safe as they lie.
    job: Job[None] | None = None
    # What this save is the first to leave out, such as a huge file, with the reason for each.
    left_out: Mapping[str, str] = field(default_factory=dict)


class CloneStore:
    """Each method does nothing for a session with no `source`, which works in a folder of the user's."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.remotes = settings, Remotes(settings.home)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def opened(
        self, session: StoredSession, *, changing: bool = False, exact: bool = False
    ) -> AsyncIterator[bool]:
        """The session's files are here and up to date. It yields whether they were all written anew.

        Whoever is `changing` them, other than in a turn, must follow that with `saving`. With `exact`,
        it raises if commits or staged changes are left in the session's sandbox.
        """
        if session.source is None:
            await self._sync_git(session.id, exact)
            yield False
            return
        async with self.lock(session.id):
            anew = await self._fetch(Clone.of(self.settings, session.id, session.source), changing)
            await self._sync_git(session.id, exact)
            yield anew

    @asynccontextmanager
    async def saving(self, source: Source | None, state: State, redactor: Redactor) -> AsyncIterator[Save]:
        """Commit the save's job inside, so that the files are safe exactly when the journal says so."""
        yield Save()

    def duplicate(self, session_id: str, fork_id: str) -> None:
        """Give a fork its own clone, as the open session's is now. It blocks."""
        original, fork = map(self.settings.session_folder, (session_id, fork_id))
        fork.mkdir(mode=0o700, parents=True)
        copy_folder(original / "worktree", fork / "worktree", keep_reserve=True)
        if (original / _SETUP_MARK).exists():
            (fork / _SETUP_MARK).touch()
        # The rest of the fork's git folder is made from its clone's.
        modules = PrivateGit(original).inner / "modules"
        if any(find_git_dirs(modules)):
            copy_folder(modules, PrivateGit(fork).inherited_modules, keep_reserve=True)

    def begin(self, clone: Clone, commits: Sequence[str]) -> None:
        """Clone for a session that is stored with work in it, which builds on `commits`. It blocks."""
        self.remotes.clone(clone.source, clone.workspace, commits)

    async def has_files(self, session: StoredSession) -> bool:
        """False for a session that has never had its clone."""
        return Path(session.workspace).exists()

    async def list_left_out(self, session: StoredSession) -> list[str]:
        """Name the work that only the session's worker has, which an opened copy therefore lacks."""
        return []

    @property
    def max_upload_bytes(self) -> int:
        return self.settings.max_upload_bytes

    async def require_saveable(self, session: StoredSession, path: str) -> None:
        """Refuse a path of the open session at which a new file would not be saved."""

    def lock(self, session_id: str) -> asyncio.Lock:
        return self._locks.setdefault(session_id, asyncio.Lock())

    async def _sync_git(self, session_id: str, exact: bool) -> None:
        if PrivateGit(self.settings.session_folder(session_id)).exists:
            await in_thread(sync_git if exact else sync_git_or_warn, self.settings, session_id)

    async def _fetch(self, clone: Clone, changing: bool) -> bool:
        if clone.workspace.exists():
            return False
        clone.setup_mark.unlink(missing_ok=True)
        await in_thread(remove_tree, PrivateGit(clone.folder).folder)
        await in_thread(self.remotes.clone, clone.source, clone.workspace)
        return True
