"""What the API says of the trash."""

from typing import Annotated

from msgspec import Meta, Struct

from turnkeeper.api.changes import FileChange
from turnkeeper.api.sessions import Body, Words


class TrashItem(Struct, frozen=True, kw_only=True):
    """What one command overwrote or deleted."""

    id: str
    operation: Annotated[str, Meta(description="undo, apply, restore, resume, upload, rm or gc")]
    session: Annotated[str | None, Meta(description="The id of the session that it acted on")]
    session_name: str | None
    time: str
    folder: Annotated[str, Meta(description="Where the files were")]
    folder_removed: Annotated[bool, Meta(description="So a restore must name another place")] = False
    paths: list[str]
    bytes: int


class Restore(Body, frozen=True):
    """Where to restore a trash entry. With neither field, the files go back to where they were."""

    directory: Annotated[Words, Meta(description="A folder on the server's machine")] | None = None
    session: Annotated[Words, Meta(description="A session whose files they join")] | None = None


class Restored(Struct, frozen=True):
    files: list[FileChange]
    # Those that were made for deleted commits.
    branches: list[str]
    message: str
    # The entry that has what the files replaced.
    trash: str | None = None


class Emptied(Struct, frozen=True):
    entries: int
    bytes: int
