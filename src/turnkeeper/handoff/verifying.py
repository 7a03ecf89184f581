"""Checks a handoff from end to end, with no git, no Codex and no server."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from turnkeeper.api.errors import UNREADABLE, TurnkeeperError
from turnkeeper.api.handoff import Summary
from turnkeeper.codex.rollouts import ROLLOUT_NAME, includes_thread
from turnkeeper.handoff import layout
from turnkeeper.handoff.archive import Archive, damaged, open_archive, require_within
from turnkeeper.journal.records import Record
from turnkeeper.sessions.foreign_journal import find_closing_decisions
from turnkeeper.workspace.snapshot.blobs import Blobs
from turnkeeper.workspace.snapshot.objects import measure_unpacked
from turnkeeper.workspace.snapshot.state import MAX_PATH, TreeState


def verify(path: Path, limit: int, *, blobs: Blobs | None = None) -> Summary:
    """Check a handoff, and return its summary.

    `limit` bounds what it may unpack to. With `blobs`, the work tree's contents are put there.
    """
    with open_archive(path, limit) as archive:
        for name in archive.files:
            if not name.startswith(f"{layout.BLOBS}/"):
                archive.check(name)
        description = read_description(archive)
        _check_names(archive, description)
        _check_summary(description)
        for blob in dict.fromkeys(description.tree.blobs):
            _check_blob(archive, blob, blobs)
        size = _measure_unpacked(archive, description.tree, limit)
        if description.contents.history:
            _check_journal(archive)
        brief = archive.read(layout.BRIEF, layout.MAX_BRIEF_BYTES).decode()
        if not brief.strip():
            raise damaged(f"{layout.BRIEF} is empty.")
        return Summary(description.contents, size, brief)


def read_description(archive: Archive) -> layout.Description:
    try:
        return msgspec.json.decode(archive.read(layout.DESCRIPTION), type=layout.Description)
    except UNREADABLE as error:
        raise damaged(f"{layout.DESCRIPTION}: {error}") from error


def list_rollouts(archive: Archive) -> list[str]:
    prefix = f"{layout.ROLLOUTS}/"
    names = (name.removeprefix(prefix) for name in archive.files if name.startswith(prefix))
    return list(filter(ROLLOUT_NAME.fullmatch, names))


def _check_names(archive: Archive, description: layout.Description) -> None:
    """Check the list of files against the work.

    A manifest can be rewritten to match, so the files must also be those that the work calls for.
    """
    needed = {layout.BRIEF, layout.DESCRIPTION, *(f"{layout.BLOBS}/{id}" for id in description.tree.blobs)}
    rollouts = list_rollouts(archive) if description.contents.history else []
    if description.contents.history:
        needed |= {layout.JOURNAL, *(f"{layout.ROLLOUTS}/{name}" for name in rollouts)}
    for name in sorted(needed ^ archive.files.keys()):
        raise damaged(f"{name!r} is missing." if name in needed else f"{name!r} is an extra file.")
    if description.thread_id and not includes_thread(rollouts, description.thread_id):
        raise damaged(f"The rollout of the thread {description.thread_id!r} is missing.")


def _check_summary(description: layout.Description) -> None:
    """Check that `contents` agrees with `tree`.

    A person decides by `contents`, so it must not hide what `tree` would do.
    """
    contents = description.contents
    tree = description.tree
    written = {file.path for file in tree.files} | {item.path for item in tree.staged}
    for path in sorted(written - {change.path for change in contents.changes}):
        raise damaged(f"{layout.DESCRIPTION} restores {path!r} without listing it as a change.")
    place = (tree.history.branch, tree.history.head) if tree.history else (None, None)
    if place != (contents.branch, contents.head):
        raise damaged(f"{layout.DESCRIPTION} lists another branch or commit than it restores.")


def _check_blob(archive: Archive, blob: str, blobs: Blobs | None) -> None:
    name = f"{layout.BLOBS}/{blob}"
    if archive.files[name].sha256 != blob:
        raise damaged(f"{name!r} was changed: its SHA-256 is not its name.")
    if blobs is None:
        archive.check(name)
        return
    with blobs.path(blob).open("wb") as copy:
        archive.check(name, copy)


def _measure_unpacked(archive: Archive, tree: TreeState, limit: int) -> int:
    """Return the unpacked size.

    A content counts each time that it is used, and a git pack as the objects in it.
    """
    size = sum(member.size for name, member in archive.files.items() if not name.startswith(layout.BLOBS))
    for file in tree.files:
        length = archive.files[f"{layout.BLOBS}/{file.blob}"].size if file.blob else 0
        if file.link and not 0 < length < MAX_PATH:
            raise damaged(f"The link {file.path!r} has no possible target.")
        size += length
    if history := tree.history:
        for blob in history.packs:
            with archive.open(f"{layout.BLOBS}/{blob}") as pack:
                size += measure_unpacked(pack, history.object_format, limit - size)
            require_within(size, limit)
    require_within(size, limit)
    return size


def _check_journal(archive: Archive) -> None:
    def past() -> Iterator[tuple[float, list[Record]]]:
        with archive.open(layout.JOURNAL) as file:
            yield from layout.read_journal(file)

    if not archive.files[layout.JOURNAL].size:
        raise damaged(f"{layout.JOURNAL} is empty.")
    try:
        find_closing_decisions(past)
    except TurnkeeperError as error:
        raise damaged(error.problem.detail) from error
