"""Reads instruction files for an agent that cannot read them itself, with the files that they import.

The agent gets the text in its own home, from where a relative `@path` would lead nowhere.
"""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from turnkeeper.codex.project_docs import list_project_folders, read_as_session
from turnkeeper.sandbox.policy import SandboxPolicy

_MAX_BYTES = 256 << 10
_MAX_FILES = 50
# Code is matched only so that an `@` in it is passed over.
_CODE_OR_IMPORT = re.compile(r"```.*?```|`[^`\n]*`|(?<!\S)@(?P<path>\S*\w)", re.DOTALL)


def read_users_instructions(path: Path, home: Path) -> str:
    """Read the user's own file. Commands cannot write in its folder, so a link there is the user's."""
    return _read_with_imports(path, path.parent, Path.read_bytes, home)


def read_repository_instructions(
    policy: SandboxPolicy, names: tuple[str, ...], *, only_above: bool = False
) -> Iterator[str]:
    """Read the first of these files in each folder, from the repository's top down to the workspace."""
    folders = list_project_folders(policy.workspace, {})
    for folder in folders[:-1] if only_above else folders:
        if path := next((folder / name for name in names if os.path.isfile(folder / name)), None):
            yield _read_with_imports(path, folders[0], lambda file: read_as_session(file, _MAX_BYTES, policy))


def _read_with_imports(
    first: Path, top: Path, read: Callable[[Path], bytes], home: Path | None = None
) -> str:
    """Return a file's text, followed by that of each file beneath `top` that it imports."""
    paths = [first]

    def note_import(found: re.Match[str], folder: Path) -> str:
        if not (name := found["path"]):
            return found[0]
        given = home / name[2:] if home and name.startswith("~/") else folder / name
        path = Path(os.path.normpath(given))
        if not (path.is_relative_to(top) and os.path.isfile(path)):
            return found[0]
        if path not in paths and len(paths) < _MAX_FILES:
            paths.append(path)
        return name

    texts = []
    # The list grows as it is read.
    for path in paths:
        with contextlib.suppress(OSError):
            text = read(path).decode(errors="replace")
            text = _CODE_OR_IMPORT.sub(functools.partial(note_import, folder=path.parent), text)
            texts.append(text if path == first else f"Contents of {path.relative_to(top)}:\n\n{text}")
    return "\n\n".join(texts)
