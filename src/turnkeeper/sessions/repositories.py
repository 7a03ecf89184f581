"""Sessions that work in a clone of a repository, and the way that their work gets back."""

from collections.abc import Callable
from typing import IO

from turnkeeper.protocol import decisions as d
from turnkeeper.protocol.api import NewSession
from turnkeeper.protocol.records import decided
from turnkeeper.sessions.runtime import Storage
from turnkeeper.sessions.shelf import Clone
from turnkeeper.sessions.validation import invalid
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.bundles import write_bundle
from turnkeeper.workspace.threads import in_thread


async def planned_clone(rt: Storage, session_id: str, new: NewSession) -> Clone | None:
    """It is made at the first turn, on the machine that runs it. None for a session in a folder."""
    if (new.workspace is None) == (new.repository is None):
        raise invalid("A session needs either a `workspace` or a `repository`.")
    if new.repository is None:
        if new.ref:
            raise invalid("`ref` needs a `repository`.")
        return None
    if new.worktree or new.copy or new.setup:
        raise invalid(
            "`worktree`, `copy` and `setup` are for a `workspace`; a clone is the session's own already."
        )
    return Clone.of(
        rt.settings, session_id, await in_thread(rt.shelf.remotes.resolve, new.repository, new.ref)
    )


async def record_change(
    rt: Storage, session: StoredSession, change: d.Noted, finish: Callable[[], None]
) -> None:
    """Journal a change to the files that no turn made. `finish` blocks, and marks it as done on disk.

    What counts comes last: on one machine that is the mark, and in a cluster the commit.
    """
    if not rt.settings.temporal:
        await rt.journal.record(session.id, change)
        await in_thread(finish)
        return
    await in_thread(finish)
    state, redactor = (
        await rt.journal.state(session.id),
        rt.sealing.redactor(await rt.sealing.options(session)),
    )
    async with rt.shelf.saving(session.source, state, redactor) as save:
        await rt.journal.append(session.id, lambda _: [decided(change)], also=save.job)


async def bundle(rt: Storage, session: StoredSession, output: IO[bytes]) -> None:
    if session.source is None:
        raise invalid(
            f"A bundle is for a session with a `repository`; this one works in {session.workspace}."
        )
    clone = Clone.of(rt.settings, session.id, session.source)
    async with rt.shelf.opened(session):
        await in_thread(
            write_bundle, clone.workspace, clone.source.commit, f"turnkeeper/{session.id}", output
        )
