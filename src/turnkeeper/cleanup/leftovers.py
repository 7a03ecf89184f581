"""What a session at rest no longer needs: all but its history once it is closed, and before that, caches."""

import contextlib
from functools import partial
from pathlib import Path

from turnkeeper.cleanup.sweep import Sweep, require_unused
from turnkeeper.cleanup.usage import measure
from turnkeeper.formatting import join_names
from turnkeeper.journal import decisions as d
from turnkeeper.runtime.leases import hold_session
from turnkeeper.runtime.trash_store import cause_of
from turnkeeper.sandbox.spec import STORAGE_FOLDERS
from turnkeeper.sessions.removal import trash_folder
from turnkeeper.sessions.worktrees import require_saved
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.checkpoints.store import Checkpoints
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.git import printable
from turnkeeper.workspace.regenerable import find_regenerable, holds_repository
from turnkeeper.workspace.worktrees.worktree import Worktree

MAX_TOLD = 20
# Less than this is not worth telling the thread that its temporary files have gone.
MIN_TEMPORARY_BYTES = 64 << 10


_STORED = {
    "tmp": "the files in $TMPDIR",
    "var-tmp": "the files in /var/tmp",
    "overlays": "the session's changes to caches and borrowed packages",
}


async def remove_leftovers(sweep: Sweep, session: StoredSession) -> None:
    folder = sweep.rt.settings.session_folder(session.id)
    for name in STORAGE_FOLDERS:
        with sweep.keeping_on_error("temporary", folder / name, session.id):
            await _remove_temporary(sweep, session, folder / name)
    with sweep.keeping_on_error("worktree", folder / "worktree", session.id):
        worktree = Worktree.of(folder)
        if session.state.closed and await _remove_workspace(sweep, session, worktree):
            return
        if worktree and worktree.root.exists():
            await _remove_regenerable(sweep, session, worktree)


def _hold(sweep: Sweep, session: StoredSession) -> contextlib.AbstractAsyncContextManager[object]:
    return contextlib.nullcontext() if sweep.dry_run else hold_session(sweep.rt, session.id, "a clean-up")


async def _remove_temporary(sweep: Sweep, session: StoredSession, temporary: Path) -> None:
    if session.state.needs_host or not any(temporary.glob("*")):
        return
    if session.state.closed:
        await sweep.remove("temporary", temporary, session.id)
    elif await in_thread(measure, temporary) >= MIN_TEMPORARY_BYTES:
        async with _hold(sweep, session):
            # It may have woken since it was read.
            if (await sweep.rt.journal.state(session.id)).agent.process:
                return
            await sweep.remove("temporary", temporary, session.id)
            if not sweep.dry_run:
                await sweep.rt.journal.record(
                    session.id, _make_notice(f"{_STORED[temporary.name]} were removed")
                )


async def _remove_workspace(sweep: Sweep, session: StoredSession, worktree: Worktree | None) -> bool:
    """Remove a closed session's worktree and checkpoints. Return whether the worktree has gone."""
    folder = sweep.rt.settings.session_folder(session.id)
    trash = sweep.rt.trash.local
    cause = cause_of("gc", session)
    checkpoints = Checkpoints(folder).folder
    remove_checkpoints = partial(trash_folder, trash, cause, folder)
    if worktree is None:
        # A clone has no plan, and nothing tells whether its work is saved.
        if checkpoints.exists() and session.source is None:
            with sweep.keeping_on_error("checkpoints", checkpoints, session.id):
                async with _hold(sweep, session):
                    await sweep.remove("checkpoints", checkpoints, session.id, remove_checkpoints)
        return True
    with sweep.keeping_on_error("worktree", worktree.root, session.id):
        await in_thread(require_unused, worktree.root)
        # Asked first too, so that a worktree that stays does not add a reservation to its journal each time.
        await require_saved(sweep.rt.settings, session.id)
        async with _hold(sweep, session):
            await require_saved(sweep.rt.settings, session.id)
            await sweep.remove("worktree", worktree.root, session.id, partial(worktree.remove, trash, cause))
            # Last: they are what shows whether the worktree's work is saved.
            await sweep.remove("checkpoints", checkpoints, session.id, remove_checkpoints)
        return True
    return False


async def _remove_regenerable(sweep: Sweep, session: StoredSession, worktree: Worktree) -> None:
    git = worktree.checkpoints.scope.repository.git()
    if not await in_thread(find_regenerable, git):
        return
    with sweep.keeping_on_error("regenerable", worktree.root, session.id):
        async with _hold(sweep, session):
            await in_thread(require_unused, worktree.root)
            gone = []
            # Listed anew, now that no turn can change it.
            for folder in await in_thread(find_regenerable, git):
                with sweep.keeping_on_error("regenerable", folder, session.id):
                    if await in_thread(holds_repository, folder):
                        sweep.keep("regenerable", folder, session.id, "The folder holds a git repository.")
                        continue
                    await sweep.remove("regenerable", folder, session.id)
                    gone += [] if folder.exists() else [printable(str(folder.relative_to(worktree.root)))]
            if gone:
                what = f"these ignored folders were removed: {join_names(sorted(gone, key=len), MAX_TOLD)}"
                await sweep.rt.journal.record(session.id, _make_notice(what))


def _make_notice(what: str) -> d.Noted:
    message = f"To free disk space, {what}."
    return d.notice("cleaned_up", message, tell=f"{message} Make them again if you need them.")
