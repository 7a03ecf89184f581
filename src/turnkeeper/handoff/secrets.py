"""Finds likely secrets in the work that a handoff would carry."""

from collections.abc import Iterator

from turnkeeper.api.handoff import Suspect
from turnkeeper.redaction import Redactor
from turnkeeper.workspace.secrets import OVERLAP, explain_suspicion, explain_unfiltered
from turnkeeper.workspace.snapshot.blobs import CHUNK, Blobs
from turnkeeper.workspace.snapshot.capture import Capture
from turnkeeper.workspace.snapshot.filters import LFS, find_filters
from turnkeeper.workspace.snapshot.objects import read_objects
from turnkeeper.workspace.snapshot.state import decode_path, encode_path


def find_secrets(found: Capture, blobs: Blobs, redactor: Redactor) -> list[Suspect]:
    """Find likely secrets in changed files, in what is staged, and in commits that were never pushed."""
    reasons: dict[str, str] = {}
    staged = {(item.path, item.object) for item in found.state.staged}
    filters = _find_filters(found)
    source = None
    tail = b""
    for paths, id, piece in _read_contents(found, blobs):
        first = source != (paths, id)
        window = piece if first else tail + piece
        source = (paths, id)
        tail = window[-OVERLAP:]
        for path in paths:
            if path in reasons:
                continue
            unfiltered = (
                first and path in filters and explain_unfiltered(filters[path], piece, stored=bool(id))
            )
            if reason := unfiltered or explain_suspicion(path, window, redactor):
                place = (
                    "" if id is None else ", as staged" if (path, id) in staged else ", in an unpushed commit"
                )
                reasons[path] = reason + place
    return [Suspect(path, reason) for path, reason in sorted(reasons.items())]


def _find_filters(found: Capture) -> dict[str, str]:
    """Return the filter of each path, also where an edit to `.gitattributes` has just taken it away."""
    if found.repository is None:
        return {}
    git = found.repository.git()
    named = {*found.objects.values(), *(item.path for item in found.changes)}
    paths = [decode_path(path) for path in named if path]
    filters = find_filters(git, paths) | find_filters(git, paths, as_staged=True)
    return {encode_path(path): name for path, name in filters.items() if name != LFS}


def _read_contents(found: Capture, blobs: Blobs) -> Iterator[tuple[set[str], str | None, bytes]]:
    """Yield pieces of content, each with the paths that hold it, and with its id if git has it."""
    for file in found.state.files:
        if file.blob and not file.link:
            with blobs.path(file.blob).open("rb") as content:
                while piece := content.read(CHUNK):
                    yield {file.path}, None, piece
    if found.repository and found.objects:
        paths = {id: {path or f"commit:{id[:12]}"} for id, path in found.objects.items()}
        for item in found.state.staged:
            paths.get(item.object, set()).add(item.path)
        for id, kind, piece in read_objects(found.repository.git(), found.objects):
            if kind != "tree":
                yield paths[id], id, piece
