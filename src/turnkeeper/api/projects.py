"""A project's defaults, from its `turnkeeper.toml` or from an admin's `[repositories."URL"]`."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, Struct, field

from turnkeeper.api.layering import layer_options
from turnkeeper.api.options import Options
from turnkeeper.api.patterns import explain_validation_error
from turnkeeper.api.sessions import Body, Words
from turnkeeper.api.tasks import Command, Glob

PROJECT_FILE = "turnkeeper.toml"
# These come from the caller's environment, and no file should hold them.
_NOT_IN_FILES = ("secrets", "shell")


class Defaults(Body, frozen=True, kw_only=True):
    """Commands run at the top of the repository, and paths start there. A caller's flags outrank these."""

    setup: Command | None = None
    """Prepares a worktree or a clone, and each run of the check."""
    check: Command | None = None
    """Exits with 0 when a task is done."""
    protect: tuple[Glob, ...] = ()
    """Paths that a task must not change, as in `.gitignore` but without `!`. The flag adds to these."""
    copy: tuple[Words, ...] = ()
    """Ignored files to copy into a worktree, as globs without `**`. The flag adds to these."""
    options: dict[str, Any] = field(default_factory=dict)
    """Session options, except `secrets` and `shell`. They may also stand beside the other keys."""

    @classmethod
    def parse(cls, table: Mapping[str, Any]) -> Self:
        """Read a TOML table, where session options may stand beside the other keys. Raises ValueError."""
        beside = {name: value for name, value in table.items() if name in Options.__struct_fields__}
        try:
            parsed = msgspec.convert({name: table[name] for name in table if name not in beside}, cls)
            options = layer_options(beside, parsed.options)
            msgspec.convert(options, Options)
        except msgspec.ValidationError as error:
            raise ValueError(explain_validation_error(error)) from error
        for name in _NOT_IN_FILES:
            if name in options:
                raise ValueError(f"`{name}` cannot be set in a file")
        return msgspec.structs.replace(parsed, options=options)


class Trust(Body, frozen=True):
    workspace: Annotated[str, Meta(description="A folder in the repository")]
    ref: Annotated[Words, Meta(description="The commit whose file is meant; HEAD")] | None = None
    trusted: Annotated[bool, Meta(description="False takes back all trust in the repository")] = True


class ProjectTrust(Struct, frozen=True):
    repository: str
    trusted: bool
    content: Annotated[str | None, Meta(description="The text that is now trusted")]
