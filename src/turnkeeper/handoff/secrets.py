"""Finds likely secrets in the work that a handoff would carry."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

import re2

from turnkeeper.api.handoff import Suspect
from turnkeeper.redaction import Redactor
from turnkeeper.workspace.snapshot.blobs import CHUNK, Blobs
from turnkeeper.workspace.snapshot.capture import Capture
from turnkeeper.workspace.snapshot.filters import LFS, find_filters
from turnkeeper.workspace.snapshot.objects import read_objects
from turnkeeper.workspace.snapshot.state import decode_path, encode_path

_TELLING_NAMES = (
    *(".env", ".env.*", "*.env", ".netrc", ".pgpass", ".pypirc", ".git-credentials", ".credentials.json"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.tfstate"),
)
_SAMPLE_WORDS = ("example", "sample", "template", "dist")
_SETTING = r"(?:SECRET|TOKEN|PASSWORD|PASSWD|API_?KEY|ACCESS_KEY)(?:_KEY)?"
# A literal with a digit in it, alone on its line: code that only reads a secret does not match.
_ASSIGNED = re2.compile(
    rf"""(?im){_SETTING}["']?[ \t]*[=:][ \t]*["']?([A-Za-z0-9+/=_-]{{20,}})["']?[,;]?\r?$""".encode()
)
# Also one with headers, as an encrypted or a PGP key has, which redaction does not know.
_PRIVATE_KEY = re2.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----\r?\n")
# Longer than any key, so that one which spans two pieces is seen whole.
_OVERLAP = 1 << 14
_GIT_CRYPT_HEADER = b"\0GITCRYPT\0"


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
        tail = window[-_OVERLAP:]
        for path in paths:
            if path in reasons:
                continue
            unfiltered = first and path in filters and _check_filtered(filters[path], piece, stored=bool(id))
            if reason := unfiltered or _explain_suspicion(path, window, redactor):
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


def _check_filtered(filter: str, beginning: bytes, *, stored: bool) -> str | None:
    """Say why a filtered file may not travel. Any filter may encrypt; only git-crypt's output is known."""
    if filter.startswith("git-crypt"):
        return None if beginning.startswith(_GIT_CRYPT_HEADER) else "git-crypt would encrypt it"
    return None if stored else f"git's filter {filter!r} may encrypt it"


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


def _explain_suspicion(path: str, content: bytes, redactor: Redactor) -> str | None:
    # `finds` is the quick test, and also takes the end of "flask-admin-…" for a key.
    holds_secret = redactor.finds(content) and redactor.spans(content.decode(errors="replace"))
    if holds_secret or _PRIVATE_KEY.search(content):
        return "it holds a key or a known secret"
    name = path.rpartition("/")[2].lower()
    if any(word in name.split(".") for word in _SAMPLE_WORDS):
        return None
    if any(fnmatchcase(name, pattern) for pattern in _TELLING_NAMES):
        return "files of this name hold secrets"
    if any(set(match[1]) & set(b"0123456789") for match in _ASSIGNED.finditer(content)):
        return "it sets a password or a token"
    return None
