"""Removes a session's worktree, clone and checkpoints, with what only they hold going to the trash."""

import contextlib
from pathlib import Path

from turnkeeper.protocol.errors import TurnkeeperError
from turnkeeper.sessions.runtime import Storage
from turnkeeper.sessions.trash_store import cause_of
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.checkpoints import Checkpoints
from turnkeeper.workspace.committed import committed_blobs
from turnkeeper.workspace.git import Git, printable
from turnkeeper.workspace.threads import in_thread
from turnkeeper.workspace.trash.entries import Cause, Trash
from turnkeeper.workspace.trash.removing import Commits, move_to_trash, trash_originals
from turnkeeper.workspace.worktrees import Worktree

_HOW_TO_GO_ON = "Remove the cause and try again, or delete it for good with `rm --force --purge`."


async def trash_files(rt: Storage, session: StoredSession, operation: str) -> None:
    """Empty a closed session's folder of work. If that cannot be kept, it stays."""
    cause, trash = cause_of(operation, session), rt.trash.local
    try:
        if session.source is None:
            await in_thread(trash_folder, trash, cause, rt.settings.session_folder(session.id))
        elif await rt.shelf.has_files(session):
            async with rt.shelf.opened(session, changing=True):
                await in_thread(trash_clone, trash, cause, Path(session.workspace))
    except OSError as error:
        detail = f"The work of {session.name or session.id} cannot go to the trash: {printable(str(error))}"
        raise TurnkeeperError.of("files_unwritable", detail, hint=_HOW_TO_GO_ON) from error
    await rt.trash.save()


def trash_folder(trash: Trash, cause: Cause, session_folder: Path) -> None:
    """Remove a session's worktree, if it has one, and then its checkpoints. It blocks."""
    store = Checkpoints(session_folder)
    worktree = Worktree.of(session_folder, even_if_removed=True)
    if worktree and not worktree.plan.removed:
        worktree.remove(trash, cause)
    if store.exists:
        # Checkpoints that cannot be read have nothing to give.
        with contextlib.suppress(TurnkeeperError, ValueError):
            trash_originals(trash, cause, store, worktree.checkout if worktree else Path(store.scope.root))
    store.remove()


def trash_clone(trash: Trash, cause: Cause, root: Path) -> None:
    """Remove a clone. What it started from is in its remote. It blocks."""
    git = Git(root, root / ".git")
    commits = Commits(
        git, ["HEAD", "--branches", "--tags", "--glob=refs/stas[h]", "--not", "--remotes"], root / ".git"
    )
    move_to_trash(trash, cause, root, git, committed_blobs(git, "refs/remotes/turnkeeper/start"), commits)
