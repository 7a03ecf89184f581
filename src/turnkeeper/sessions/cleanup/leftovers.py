"""What a session at rest no longer needs: all but its history once it is closed, and before that, caches."""

import contextlib
import os
from pathlib import Path

from turnkeeper.protocol import decisions as d
from turnkeeper.sessions.cleanup.sweep import Sweep, require_unused
from turnkeeper.sessions.cleanup.usage import walk
from turnkeeper.sessions.reserving import reserved
from turnkeeper.sessions.worktrees import require_saved
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.checkpoints import Checkpoints
from turnkeeper.workspace.git import printable
from turnkeeper.workspace.regenerable import is_regenerable
from turnkeeper.workspace.threads import in_thread
from turnkeeper.workspace.worktrees import Worktree

MAX_TOLD = 20


async def remove_leftovers(sweep: Sweep, session: StoredSession) -> None:
    folder = sweep.rt.settings.session_folder(session.id)
    with sweep.considering("worktree", folder / "worktree", session.id):
        worktree = Worktree.of(folder)
        if session.state.closed and await _remove_workspace(sweep, session, worktree):
            return
        if worktree and worktree.root.exists():
            await _remove_regenerable(sweep, session, worktree)


def _held(sweep: Sweep, session: StoredSession) -> contextlib.AbstractAsyncContextManager[object]:
    return contextlib.nullcontext() if sweep.dry_run else reserved(sweep.rt, session.id, "a clean-up")


async def _remove_workspace(sweep: Sweep, session: StoredSession, worktree: Worktree | None) -> bool:
    """Whether the worktree has gone."""
    folder = sweep.rt.settings.session_folder(session.id)
    checkpoints, temporary = Checkpoints(folder), folder / "tmp"
    if temporary.exists():
        with sweep.considering("temporary", temporary, session.id):
            await sweep.remove("temporary", temporary, session.id)
    if worktree is None:
        # A clone has no plan, and nothing tells whether its work is saved.
        if checkpoints.folder.exists() and not (folder / "worktree").exists():
            with sweep.considering("checkpoints", checkpoints.folder, session.id):
                async with _held(sweep, session):
                    await sweep.remove("checkpoints", checkpoints.folder, session.id, checkpoints.remove)
        return True
    with sweep.considering("worktree", worktree.root, session.id):
        await in_thread(require_unused, worktree.root)
        # Asked first too, so that a worktree that stays does not add a reservation to its journal each time.
        await require_saved(sweep.rt.settings, session.id)
        async with _held(sweep, session):
            await require_saved(sweep.rt.settings, session.id)
            await sweep.remove("worktree", worktree.root, session.id, worktree.remove)
            # Last: they are what shows whether the worktree's work is saved.
            await sweep.remove("checkpoints", checkpoints.folder, session.id, checkpoints.remove)
        return True
    return False


def _regenerable_folders(worktree: Worktree) -> list[Path]:
    """Those that git ignores whole, so a tracked file, or source of the same name, is never among them."""
    git = worktree.checkpoints.scope.repository.git()
    ignored = git.paths("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    found: list[Path] = []
    for folder in sorted(worktree.root / path for path in ignored if path.endswith("/")):
        if is_regenerable(folder) and not (found and folder.is_relative_to(found[-1])):
            found.append(folder)
    return found


def _has_repository(folder: Path) -> bool:
    return any(os.path.basename(path) == ".git" for path, _ in walk(folder))


async def _remove_regenerable(sweep: Sweep, session: StoredSession, worktree: Worktree) -> None:
    if not await in_thread(_regenerable_folders, worktree):
        return
    with sweep.considering("regenerable", worktree.root, session.id):
        async with _held(sweep, session):
            await in_thread(require_unused, worktree.root)
            gone = []
            # Listed anew, now that no turn can change it.
            for folder in await in_thread(_regenerable_folders, worktree):
                with sweep.considering("regenerable", folder, session.id):
                    if await in_thread(_has_repository, folder):
                        sweep.keep("regenerable", folder, session.id, "It holds a git repository.")
                        continue
                    await sweep.remove("regenerable", folder, session.id)
                    gone += [] if folder.exists() else [printable(str(folder.relative_to(worktree.root)))]
            if gone:
                await sweep.rt.journal.record(session.id, _announcement(gone))


def _announcement(names: list[str]) -> d.Noted:
    listed = ", ".join(sorted(names, key=len)[:MAX_TOLD]) + ", and more" * (len(names) > MAX_TOLD)
    message = f"To free disk space, these ignored folders were removed: {listed}."
    return d.notice("cleaned_up", message, tell=f"{message} Make them again if you need them.")
