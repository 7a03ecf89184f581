"""Sessions that work in a clone of a repository, and the way that their work gets back."""

from collections.abc import Callable
from functools import partial
from typing import IO

from msgspec.structs import replace

from turnkeeper.api.changes import MAX_NAMED, Skipped
from turnkeeper.api.errors import StoreError, TurnkeeperError
from turnkeeper.api.sessions import EMPTY_REPOSITORY, NewSession, Source
from turnkeeper.formatting import describe_skipped, join_names
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import to_record
from turnkeeper.runtime.clone_store import Clone
from turnkeeper.runtime.context import Storage
from turnkeeper.runtime.leases import record_eventually
from turnkeeper.sessions.validation import invalid
from turnkeeper.settings import Settings
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.clones.bundles import find_unfetched_work, write_bundle
from turnkeeper.workspace.clones.empty import EMPTY_SOURCE
from turnkeeper.workspace.clones.remotes import check_address
from turnkeeper.workspace.clones.unsaved import find_untrackable, open_clone
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.git import printable
from turnkeeper.workspace.snapshot.state import History

# In the vault: the fingerprint of the work as it was last downloaded.
_BUNDLED = "bundled"


def require_repository(settings: Settings, repository: str | None) -> None:
    if settings.temporal and repository is None:
        raise TurnkeeperError.of("repository_required", "A cluster's workers cannot read your folders.")


def name_empty_repository(new: NewSession) -> NewSession:
    """Turn a request for an empty workspace into one for a clone, which can be undone, forked and moved."""
    if not new.empty:
        return new
    if new.workspace or new.repository or new.ref or new.worktree or new.copy:
        raise invalid("`empty` does not go with `workspace`, `repository`, `ref`, `worktree` or `copy`.")
    return replace(new, repository=EMPTY_REPOSITORY)


async def plan_clone(rt: Storage, session_id: str, new: NewSession) -> Clone | None:
    """Plan a new session's clone.

    It is made at the first turn, on the machine that runs it. None for a session in a folder.
    """
    if (new.workspace is None) == (new.repository is None):
        raise invalid("A session needs one of `workspace`, `repository` and `empty`.")
    require_repository(rt.settings, new.repository)
    if new.repository is None:
        if new.ref:
            raise invalid("`ref` needs a `repository`.")
        return None
    if new.worktree or new.copy:
        raise invalid("`worktree` and `copy` are for a `workspace`; a clone is the session's own already.")
    source = (
        EMPTY_SOURCE if new.empty else await in_thread(rt.clones.remotes.resolve, new.repository, new.ref)
    )
    return Clone.of(rt.settings, session_id, source)


async def plan_clone_for_handoff(
    rt: Storage, session_id: str, repository: str, history: History | None
) -> Clone:
    """Plan the clone for a handoff.

    Every machine starts from the commit that it builds on.
    """
    if history is None:
        detail = "The work was done in a folder that is no git repository, so it cannot go into a clone."
        raise TurnkeeperError.of(
            "handoff_wrong_repository", detail, hint="Resume it on one machine, with -C."
        )
    if repository == EMPTY_REPOSITORY:
        if set(history.bases) - {EMPTY_SOURCE.commit}:
            detail = "The work builds on a repository's commits, which an empty workspace does not have."
            raise TurnkeeperError.of("handoff_wrong_repository", detail)
        return Clone.of(rt.settings, session_id, EMPTY_SOURCE)
    check_address(repository)
    start = (
        history.bases[0]
        if history.bases
        else (await in_thread(rt.clones.remotes.resolve, repository, None)).commit
    )
    return Clone.of(rt.settings, session_id, Source(repository, start, start))


async def record_change(
    rt: Storage, session: StoredSession, change: d.Noted, finish: Callable[[], None]
) -> None:
    """Journal a change to the files that no turn made. `finish` blocks, and marks it as done on disk.

    On one machine the files have changed, whatever the journal says. In a cluster only the commit
    changes them, since this machine's files are a copy.
    """
    if not rt.settings.temporal:
        await record_eventually(rt, session.id, change)
        await in_thread(finish)
        return
    await in_thread(finish)
    state = await rt.journal.state(session.id)
    redactor = rt.secret_store.redactor(await rt.secret_store.options(session))
    async with rt.clones.saving(session.source, state, redactor) as save:
        await rt.journal.append(session.id, lambda _: [to_record(change)], also=save.job)


def _require_clone(rt: Storage, session: StoredSession) -> Clone:
    if session.source is None:
        detail = f"A bundle is for a session with a `repository`; this one works in {session.workspace}."
        hint = "Its files are on this machine. For a worktree, use `turnkeeper apply`, or merge its branch."
        raise TurnkeeperError.of("invalid_request", detail, hint=hint)
    return Clone.of(rt.settings, session.id, session.source)


async def write_session_bundle(
    rt: Storage, session: StoredSession, output: IO[bytes], *, allow_plain_text: bool
) -> str:
    """Write the session's bundle, and return the fingerprint to give to `mark_fetched`."""
    clone = _require_clone(rt, session)
    async with rt.clones.opened(session, exact=True):
        tags = await in_thread(rt.clones.remotes.list_cached_tags, clone.source.repository)
        branch = f"turnkeeper/{session.id}"
        return await in_thread(
            lambda: write_bundle(
                clone.workspace, clone.source.commit, tags, branch, output, allow_plain_text=allow_plain_text
            )
        )


async def mark_fetched(rt: Storage, session: StoredSession, fingerprint: str) -> None:
    _require_clone(rt, session)
    await rt.secret_store.vault.put(session.id, _BUNDLED, fingerprint.encode())


async def find_unbundled(rt: Storage, session: StoredSession) -> list[Skipped]:
    """Return the session's work that no bundle can hold."""
    clone = _require_clone(rt, session)
    reasons = dict.fromkeys(await rt.clones.list_left_out(session), "only on its worker")
    async with rt.clones.opened(session, exact=True):
        reasons |= await in_thread(find_untrackable, open_clone(clone.workspace), clone.folder)
    return [Skipped(path, reason) for path, reason in sorted(reasons.items())]


async def require_fetched(rt: Storage, session: StoredSession) -> None:
    """Refuse a clone with work that was neither pushed nor downloaded as a bundle."""
    # Until a turn has run, its files are the remote's, a handoff's or its parent's.
    if session.source is None or not session.state.turns or not await rt.clones.has_files(session):
        return
    clone = Clone.of(rt.settings, session.id, session.source)
    name = session.name or session.id
    hint = (
        f"Keep it with `turnkeeper bundle {name} -o FILE`, or trash it with `turnkeeper rm --force {name}`."
    )
    bundled = (await rt.secret_store.vault.get(session.id, _BUNDLED) or b"").decode()
    source = clone.source
    list_remote = partial(rt.clones.remotes.list_refs, source.repository)
    try:
        async with rt.clones.opened(session, exact=True):
            tags = await in_thread(rt.clones.remotes.list_cached_tags, source.repository)
            found = await in_thread(
                find_unfetched_work, clone.workspace, source.commit, tags, bundled, list_remote
            )
        unbundled = await find_unbundled(rt, session)
    except (TurnkeeperError, OSError) as error:
        if isinstance(error, StoreError):
            raise
        detail = f"Whether its work is saved is unknown. {printable(str(error))}"
        raise TurnkeeperError.of("work_unsaved", detail, hint=hint) from error
    if unbundled:
        hint = f"{hint} No bundle holds {describe_skipped(unbundled)}: have a turn commit or delete that."
    if found := list(dict.fromkeys([*found, *(item.path for item in unbundled)])):
        detail = f"Only in its clone: {join_names(found)}."
        raise TurnkeeperError.of("work_unsaved", detail, hint=hint, paths=found[:MAX_NAMED])
