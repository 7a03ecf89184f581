"""What the API says of the files in a session's workspace."""

import unicodedata
from typing import Annotated, Literal

from msgspec import Meta, Struct

from turnkeeper.api.errors import TurnkeeperError

MEDIA_TYPE = "application/octet-stream"
MAX_PATH_BYTES = 4096
MAX_NAME_BYTES = 255
# Git and Codex take commands to run from these, outside the sandbox.
_RESERVED = (".git", ".codex")

FileKind = Literal["file", "folder", "link", "other"]


class FileInfo(Struct, frozen=True, kw_only=True):
    path: Annotated[str, Meta(description="From the top of the workspace")]
    kind: Annotated[FileKind, Meta(description="A name that is not UTF-8 is `other`, and cannot be fetched")]
    size: Annotated[int, Meta(description="In bytes; 0 for all but a file")]
    executable: bool
    modified_at: str


class Uploaded(Struct, frozen=True, kw_only=True):
    path: str
    status: Literal["added", "modified", "unchanged"]
    size: int
    trash: Annotated[str | None, Meta(description="The entry that has the file that it replaced")]


def is_reserved(name: str) -> bool:
    """Tell whether a name is `.git` or `.codex`, which no transfer may touch."""
    # A file system may ignore case, and HFS+ also ignores invisible characters.
    visible = "".join(character for character in name if unicodedata.category(character) != "Cf")
    return visible.casefold() in _RESERVED


def require_file_name(path: str) -> None:
    """Refuse to upload to a path that is spelled as a folder's."""
    if path.endswith(("/", "/.")):
        raise TurnkeeperError.of("not_a_file", f"{path!r} names a folder.", hint="Add the file's name.")


def split_path(path: str) -> list[str]:
    """Return the names in a path that starts at the top of a workspace. The top itself has none."""
    names = [name for name in path.split("/") if name not in ("", ".")]
    if path.startswith("/") or ".." in names:
        detail = f"{path!r} is not a path from the top of the workspace: it begins with `/` or has `..`."
        raise TurnkeeperError.of("outside_workspace", detail)
    try:
        encoded = path.encode()
    except UnicodeEncodeError as error:
        raise TurnkeeperError.of("invalid_request", f"The path {path!a} is not UTF-8.") from error
    if (
        b"\0" in encoded
        or len(encoded) > MAX_PATH_BYTES
        or max(map(len, encoded.split(b"/"))) > MAX_NAME_BYTES
    ):
        detail = f"A path has no NUL, and at most {MAX_PATH_BYTES:,} bytes, or {MAX_NAME_BYTES} in one name."
        raise TurnkeeperError.of("invalid_request", detail)
    return names
