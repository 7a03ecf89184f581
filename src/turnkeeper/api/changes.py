"""What the API says of a session's files. Paths are relative to the top of the repository."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from turnkeeper.api.sessions import Body

FileStatus = Literal["added", "modified", "deleted"]

# How many paths an event or an error lists.
MAX_NAMED = 1000


class FileChange(Struct, frozen=True):
    path: str
    status: FileStatus


class FileDiff(FileChange, frozen=True):
    # None for a binary file.
    additions: int | None
    deletions: int | None


class Skipped(Struct, frozen=True):
    """Something that no checkpoint holds, so that what happened to it is unknown."""

    path: str
    reason: str


class Diff(Struct, frozen=True):
    files: list[FileDiff]
    patch: str
    truncated: bool
    skipped: list[Skipped]
    # Turns that lack a checkpoint, and so are left out.
    unknown_turns: list[str]


class Undo(Body, frozen=True):
    turn: Annotated[str | None, Meta(description="By default the last turn, or the undo after it")] = None
    redo: Annotated[bool, Meta(description="Bring back the turn's changes, which were undone")] = False


class Apply(Body, frozen=True):
    all: Annotated[bool, Meta(description="Also what was applied before")] = False
    dry_run: Annotated[bool, Meta(description="Only say what would change, or conflict")] = False


class Rewritten(Struct, frozen=True):
    """What an undo or an apply did to the files."""

    files: list[FileChange]
    skipped: list[Skipped]
    message: str
    # The entry of the trash that has what was overwritten or deleted.
    trash: str | None = None


class WorktreeInfo(Struct, frozen=True):
    root: str
    branch: str
    # The folder that the session was created for.
    source: str
