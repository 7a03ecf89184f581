"""Finds the user's own versions of the files that a session's turns replaced or deleted."""

from typing import NamedTuple

from turnkeeper.workspace.checkpoints.store import Checkpoints
from turnkeeper.workspace.objects import Change, Entry, compare_each


class Original(NamedTuple):
    path: str
    entry: Entry
    permissions: int | None


def find_originals(store: Checkpoints) -> list[Original]:
    """List each version that a step replaced and no earlier step had left, oldest first."""
    spans = [span for step in store.steps() if step.changed for span in step.spans]
    if not spans:
        return []
    gaps = store.gaps({commit for span in spans for commit in span})
    originals = []
    left: dict[str, Original | None] = {}
    for (start, end), changes in zip(spans, compare_each(store.git, spans), strict=True):
        before = gaps[start]
        after = gaps[end]
        tracked = {change.path: change for change in changes}
        for path in sorted(tracked.keys() | before.stamps.keys() | after.stamps.keys()):
            change = tracked.get(path, Change(path, None, None))
            old = change.old or before.kept(path)
            new = change.new or after.kept(path)
            if old == new:
                continue
            found = old and Original(path, old, before.permissions_of(path, old))
            if found and found != left.get(path):
                originals.append(found)
            left[path] = new and Original(path, new, after.permissions_of(path, new))
    return list(dict.fromkeys(originals))
