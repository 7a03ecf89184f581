"""All that one turn or undo did, ignored files and permissions included, apart from what others did."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import msgspec

from turnkeeper.workspace.checkpoints.history import add_permissions
from turnkeeper.workspace.checkpoints.scope import Gaps, Permissions
from turnkeeper.workspace.checkpoints.store import Checkpoint, Checkpoints
from turnkeeper.workspace.objects import Change, Entry, compare, find_missing_blobs, list_tree
from turnkeeper.workspace.paths import is_among, list_parent_folders

V = TypeVar("V")


@dataclass
class Effects:
    """What happened between two checkpoints."""

    before: Gaps
    after: Gaps
    # In the tree, by path.
    tracked: dict[str, Change]
    # Those whose content is known on both sides.
    changes: list[Change] = field(default_factory=list)
    # Files that were known, and then outgrew the checkpoints. Each has no `new`.
    outgrown: list[Change] = field(default_factory=list)
    # What no checkpoint held, and was "deleted", "overwritten" or only "changed".
    unrecoverable: dict[str, str] = field(default_factory=dict)
    # What no checkpoint held before, and the tree has after.
    appeared: list[str] = field(default_factory=list)
    # Paths whose change leaves out an earlier span's, since someone else's edit overlaps that.
    partial: set[str] = field(default_factory=set)

    @property
    def paths(self) -> set[str]:
        changes = (*self.changes, *self.outgrown)
        return {*(change.path for change in changes), *self.tracked, *self.unrecoverable}

    def is_ignored(self, path: str) -> bool:
        return path not in self.tracked and (path in self.before.stamps or path in self.after.stamps)


def find_effects(store: Checkpoints, before: str, after: str) -> Effects:
    gaps = store.gaps({before, after})
    tracked = {change.path: change for change in compare(store.git, before, after)}
    effects = Effects(gaps[before], gaps[after], tracked)
    _drop_missing_blobs(store, effects)
    old = effects.before
    new = effects.after
    unseen_before = old.unseen()
    unseen_after = new.unseen()
    stamped = {
        path for path in old.stamps.keys() | new.stamps.keys() if old.stamps.get(path) != new.stamps.get(path)
    }
    for path in sorted(tracked.keys() | stamped):
        change = tracked.get(path, Change(path, None, None))
        change = Change(path, change.old or old.kept(path), change.new or new.kept(path))
        change = add_permissions(change, old, new)
        if change.old is None and is_among(path, unseen_before) and path not in old.absent:
            if change.new and path in tracked:
                effects.appeared.append(path)
        elif change.new is None and (path in unseen_after or (new.regenerable is None and path in stamped)):
            if change.old:
                effects.outgrown.append(change)
        elif (change.old, change.old_permissions) != (change.new, change.new_permissions):
            effects.changes.append(change)
    effects.changes += _find_mode_changes(store, before, effects)
    effects.unrecoverable = _find_unrecoverable(effects, unseen_after)
    _follow_renames(store, effects)
    return effects


def _drop_missing_blobs(store: Checkpoints, effects: Effects) -> None:
    """Forget the blobs that this machine does not have.

    Ignored files stay on their machine when a session moves.
    """
    sides = (effects.before.stamps, effects.after.stamps)
    blobs = [{stamp.blob for stamp in stamps.values() if stamp.blob} for stamps in sides]
    missing = find_missing_blobs(store.git, blobs[0] ^ blobs[1])
    for stamps in sides:
        for path in [path for path, stamp in stamps.items() if stamp.blob in missing]:
            stamps[path] = msgspec.structs.replace(stamps[path], blob=None)


def _find_mode_changes(store: Checkpoints, before: str, effects: Effects) -> list[Change]:
    """Return the files of the tree in which nothing but the permissions changed."""
    old = effects.before.permissions
    new = effects.after.permissions
    if old is None or new is None:
        return []
    differing = {path for path, _ in old.unusual.items() ^ new.unusual.items() if not path.endswith("/")}
    paths = differing - effects.tracked.keys()
    entries = list_tree(store.git, before) if paths else {}
    same = (Change(path, entries[path], entries[path]) for path in sorted(paths & entries.keys()))
    changes = (add_permissions(change, effects.before, effects.after) for change in same)
    return [change for change in changes if change.old_permissions != change.new_permissions]


def _find_unrecoverable(effects: Effects, unseen_after: set[str]) -> dict[str, str]:
    after = effects.after
    present = {
        *after.stamps,
        *after.ignored,
        *(path for path, change in effects.tracked.items() if change.new),
    }
    present |= {folder for path in present for folder in list_parent_folders(path)}
    found = {}
    for path, old in effects.before.stamps.items():
        new = after.stamps.get(path)
        if old.blob:
            continue
        if path not in present and not is_among(path, unseen_after):
            found[path] = "deleted"
        elif new and old.differs_from(new):
            found[path] = "changed" if path.endswith("/") or new.size > old.size else "overwritten"
        elif new is None and path.endswith("/"):
            found[path] = "changed"
    return found


def _follow_renames(store: Checkpoints, effects: Effects) -> None:
    """Find what no checkpoint held under its new name. A rename keeps the size and the time of last write."""
    gone = {
        (stamp.size, stamp.mtime_ns): path
        for path, how in effects.unrecoverable.items()
        if how == "deleted" and (stamp := effects.before.stamps[path]).mode
    }
    added = [change for change in effects.changes if change.old is None] if gone else []
    stamps = {}
    for name in {name for change in added for name in (change.path, *list_parent_folders(change.path))}:
        with contextlib.suppress(OSError):
            status = os.lstat(f"{store.scope.root}/{name.removesuffix('/')}")
            stamps[name] = (status.st_size, status.st_mtime_ns)
    for change in added:
        for name in (change.path, *list_parent_folders(change.path)):
            if (old_name := gone.get(stamps.get(name, (0, 0)))) and old_name.endswith("/") == name.endswith(
                "/"
            ):
                old_path = old_name + change.path.removeprefix(name)
                effects.changes.append(replace(change.reversed(), path=old_path))
                effects.unrecoverable.pop(old_name, None)
                break


def leave_out(
    store: Checkpoints,
    effects: Effects,
    taken: Checkpoint,
    foreign: Iterable[str],
    written: Mapping[str, Entry | None] = {},
    skipped: Mapping[str, str] = {},
) -> str:
    """Return a commit like `taken`, without the changes that someone else made to the `foreign` paths.

    Such a path is as it was before the step, unless `written` says what the step itself left there.
    """
    foreign = set(foreign)
    if not foreign:
        return taken.commit
    before = effects.before
    after = taken.gaps
    entries = {path: change.old for path, change in effects.tracked.items() if path in foreign}
    entries |= {path: entry for path, entry in written.items() if path in entries}
    permissions = after.permissions
    if before.permissions and permissions:
        unusual = _as_before(before.permissions.unusual, permissions.unusual, foreign)
        permissions = Permissions(permissions.usual, unusual)
    gaps = msgspec.structs.replace(
        after,
        skipped={**_as_before(before.skipped, after.skipped, foreign), **skipped},
        stamps=_as_before(before.stamps, after.stamps, foreign),
        permissions=permissions,
    )
    return store.revise(taken, entries, gaps)


def _as_before(before: Mapping[str, V], after: Mapping[str, V], paths: set[str]) -> dict[str, V]:
    kept = {path: value for path, value in after.items() if path not in paths}
    return kept | {path: value for path, value in before.items() if path in paths}


class LateEnd(NamedTuple):
    commit: str
    # Deleted files that count as the agent's, though their folder changed after it had stopped.
    in_doubt: list[str]


def end_turn(store: Checkpoints, before: str, taken: Checkpoint, stopped_at: float) -> LateEnd:
    """Return the commit for the end of a turn whose agent stopped some time before `taken`.

    A file that changed after that is the user's. Nothing says when a file was deleted, so unless it was
    renamed, that counts as the agent's doing: undoing it takes nothing from anyone.
    """
    effects = find_effects(store, before, taken.commit)
    later = {path for path in effects.paths if _changed_after(f"{store.scope.root}/{path}", stopped_at)}
    renamed = {change.new for change in effects.changes if change.old is None and change.path in later}
    later |= {change.path for change in effects.changes if change.new is None and change.old in renamed}
    reason = "changed after the agent had stopped, so taken to be yours"
    commit = leave_out(store, effects, taken, later, skipped=dict.fromkeys(later, reason))
    deleted = (change.path for change in effects.changes if change.new is None and change.path not in later)
    return LateEnd(
        commit, [path for path in deleted if _folder_changed_after(store.scope.root, path, stopped_at)]
    )


def _folder_changed_after(root: str, path: str, time: float) -> bool:
    """Return whether the nearest folder that is left above a deleted path has gained or lost a name since."""
    for folder in reversed(["", *list_parent_folders(path)]):
        with contextlib.suppress(OSError):
            return os.lstat(f"{root}/{folder}").st_mtime > time
    return True


def _changed_after(path: str, time: float) -> bool:
    try:
        return not os.path.isdir(path) and os.lstat(path).st_ctime > time
    except OSError:
        return False
