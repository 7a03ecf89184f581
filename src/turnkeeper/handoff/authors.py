"""Whose each uncommitted change is, by the checkpoints around the session's turns."""

from collections.abc import Iterable
from pathlib import Path

from turnkeeper.api.handoff import Author
from turnkeeper.handoff.summary import SessionSummary
from turnkeeper.workspace.checkpoints.history import Changes, sum_changes
from turnkeeper.workspace.checkpoints.store import Checkpoints
from turnkeeper.workspace.git import Git, printable
from turnkeeper.workspace.objects import compare
from turnkeeper.workspace.paths import is_among
from turnkeeper.workspace.snapshot.blobs import Blobs
from turnkeeper.workspace.snapshot.capture import Capture
from turnkeeper.workspace.snapshot.objects import as_lines
from turnkeeper.workspace.snapshot.state import decode_path, encode_path


def find_authors(
    found: Capture, blobs: Blobs, session_folder: Path, account: SessionSummary
) -> dict[str, Author]:
    store = Checkpoints(session_folder)
    steps = store.steps() if store.exists and found.repository else []
    spans = [span for step in steps for span in step.spans]
    during = sum_changes(store, spans) if spans else Changes([], [])
    by_agent = {encode_path(change.path): change for change in during.files}
    skipped = {item.path for item in during.skipped}
    all_seen = account.from_the_start and account.writers <= {step.id for step in steps if step.after}

    committed = _find_committed_versions(found, by_agent)
    now = _hash_current_files(found, blobs, by_agent)
    authors: dict[str, Author] = {}
    for path in (entry.path for entry in found.changes):
        earlier = account.arrival.authors.get(path)
        change = by_agent.get(path)
        if change is None:
            seen = all_seen and not is_among(printable(decode_path(path)), skipped)
            authors[path] = (earlier or "user") if seen else "unknown"
            continue
        clean_before = change.old is None or change.old.blob in committed[path]
        untouched_since = now.get(path) == (change.new and change.new.blob)
        if untouched_since and (clean_before or earlier == "agent"):
            authors[path] = "agent"
        else:
            authors[path] = "both" if all_seen and earlier != "unknown" else "unknown"
    return authors


def _find_committed_versions(found: Capture, paths: Iterable[str]) -> dict[str, set[str | None]]:
    """Return the versions of each path that a commit holds: HEAD's, a base's, or one between."""
    versions: dict[str, set[str | None]] = {path: set() for path in paths}
    history = found.state.history
    if not (versions and found.repository and history and history.head):
        return versions
    staged = {item.object for item in found.state.staged}
    known = [(entry.path, entry.object_in_head) for entry in found.changes]
    known += [(path, id) for id, path in found.objects.items() if id not in staged]
    for base in history.bases:
        changes = compare(found.repository.git(), base, history.head)
        known += [(encode_path(change.path), change.old.blob) for change in changes if change.old]
    for path, id in known:
        versions.get(path, set()).add(id)
    return versions


def _hash_current_files(found: Capture, blobs: Blobs, paths: Iterable[str]) -> dict[str, str]:
    """Return git's name for what each of these paths holds now."""
    wanted = set(paths)
    files = {file.path: file.blob for file in found.state.files if file.blob and file.path in wanted}
    if not (files and found.repository):
        return {}
    git = Git(blobs.folder, found.repository.git_dir)
    ids = git.text("hash-object", "--no-filters", "--stdin-paths", input=as_lines(files.values()))
    return dict(zip(files, ids.split(), strict=True))
