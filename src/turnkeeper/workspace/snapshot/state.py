"""A work tree's state, as what it adds to commits that the other side already has."""

import os
import re
from typing import Annotated, Final, Literal
from urllib.parse import unquote_to_bytes

from msgspec import Meta, Struct

Sha256 = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
ObjectId = Annotated[str, Meta(pattern=r"^(?:[0-9a-f]{40}|[0-9a-f]{64})\Z")]
RefName = Annotated[str, Meta(pattern=r"^[^-\x00-\x20][^\x00-\x20]*\Z", max_length=1024)]

GITLINK = "160000"
ABSENT: Final = "000000"
MAX_PATH = 4096

_NEEDS_ESCAPE = re.compile(r"%(?=[0-9A-Fa-f]{2})|[\udc80-\udcff]")
# macOS ignores these characters in a name, and Windows a trailing dot or space.
_IGNORED_BY_HFS = re.compile(r"[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_GIT_FOLDER = re.compile(r"(?:\.git|git~1)[. ]*(?::.*)?", re.IGNORECASE | re.DOTALL)


def encode_path(path: str) -> str:
    """Return a name that JSON can hold and give back: a byte that is not UTF-8 is written `%FF`."""
    return _NEEDS_ESCAPE.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", path)


def decode_path(path: str) -> str:
    return os.fsdecode(unquote_to_bytes(path))


def check_path(path: str) -> None:
    """Raise ValueError for an encoded path that leaves the work tree or enters a git folder."""
    name = decode_path(path)
    if len(name) > MAX_PATH:
        raise ValueError(f"the path {path[:80]!r}… is longer than {MAX_PATH} characters")
    for part in name.split("/"):
        if part in ("", ".", "..") or "\0" in part or _GIT_FOLDER.fullmatch(_IGNORED_BY_HFS.sub("", part)):
            raise ValueError(f"the path {path!r} escapes the work tree")
    if encode_path(name) != path:
        raise ValueError(f"the path {path!r} has a needless escape")


class _Record(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Staged(_Record, frozen=True):
    """An entry of the index that HEAD does not have so. A conflict has stages above 0."""

    path: str
    mode: Literal["000000", "100644", "100755", "120000", "160000"]
    object: ObjectId
    stage: Literal[0, 1, 2, 3] = 0

    def __post_init__(self) -> None:
        check_path(self.path)


class WorkFile(_Record, frozen=True):
    """What lies at a changed path. A link's blob is its target; what is deleted has no blob."""

    path: str
    blob: Sha256 | None = None
    link: bool = False
    mode: Annotated[int, Meta(ge=0, le=0o777)] = 0
    intent_to_add: bool = False

    def __post_init__(self) -> None:
        check_path(self.path)


class History(_Record, frozen=True):
    object_format: Literal["sha1", "sha256"]
    # None when HEAD is detached.
    branch: RefName | None
    upstream: RefName | None
    # None before the first commit.
    head: ObjectId | None
    merge_heads: list[ObjectId]
    # The commits that the other side must have.
    bases: list[ObjectId]
    # Git packs with the other commits and what is staged, in the order to load them.
    packs: list[Sha256]


class TreeState(_Record, frozen=True):
    # None for a folder that is no repository: then `files` is all of it.
    history: History | None
    staged: list[Staged]
    files: list[WorkFile]
    # The folder that was worked in, below the top of the repository.
    subfolder: str = ""

    def __post_init__(self) -> None:
        if self.subfolder:
            check_path(self.subfolder)
        if self.staged and not self.history:
            raise ValueError("there are staged changes but no repository")
        if len({file.path for file in self.files}) < len(self.files):
            raise ValueError("a path is listed twice")
        present = {file.path for file in self.files if file.blob}
        for path in (*present, f"{self.subfolder}/"):
            if beneath := next((parent for parent in list_parents(path) if parent in present), None):
                raise ValueError(f"the path {path!r} escapes through the file or link {beneath!r}")

    @property
    def blobs(self) -> list[str]:
        """The SHA-256 of each content that a restore needs, once for each use."""
        packs = self.history.packs if self.history else []
        return [*packs, *(file.blob for file in self.files if file.blob)]


def list_parents(path: str) -> list[str]:
    """Return the folders above a path, outermost first."""
    return [path[:index] for index, character in enumerate(path) if character == "/"]
