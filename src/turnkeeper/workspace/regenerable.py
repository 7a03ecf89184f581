"""Recognises the folders that tools make again, if git ignores them."""

import os
from pathlib import Path

from turnkeeper.workspace.git import Git
from turnkeeper.workspace.paths import list_parent_folders

_NAMES = frozenset(
    {"node_modules", ".next", ".nuxt", ".turbo", ".parcel-cache", ".svelte-kit", ".gradle", ".hypothesis"}
    | {".venv", ".tox", ".nox", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
)
# People use these names too, so one of these files must show whose the folder is.
_SIGNS = {"target": ("CACHEDIR.TAG", "../pom.xml", "../build.sbt"), "venv": ("pyvenv.cfg",)}


def is_regenerable(folder: Path) -> bool:
    return folder.name in _NAMES or any(
        os.path.lexists(folder / sign) for sign in _SIGNS.get(folder.name, ())
    )


def is_made_again(root: Path, path: str) -> bool:
    """Return whether an ignored file or folder is compiled Python, or lies in a regenerable folder."""
    if path.endswith(".pyc"):
        return True
    names = ((folder, os.path.basename(folder[:-1])) for folder in list_parent_folders(path))
    return any(name in _NAMES or (name in _SIGNS and is_regenerable(root / folder)) for folder, name in names)


def find_regenerable(git: Git) -> list[Path]:
    """Find the regenerable folders that git ignores whole.

    So a tracked file, or source of the same name, is never among them.
    """
    ignored = git.paths("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    found: list[Path] = []
    for folder in sorted(git.folder / path for path in ignored if path.endswith("/")):
        if is_regenerable(folder) and not (found and folder.is_relative_to(found[-1])):
            found.append(folder)
    # An empty one frees nothing, and may be where a sandbox mounts the checkout's.
    return [folder for folder in found if os.listdir(folder)]


def holds_repository(folder: Path) -> bool:
    """Return whether a folder has a git repository in it.

    An editable install puts a clone, which may have work in it, inside a virtual environment.
    """
    return any(".git" in folders or ".git" in files for _, folders, files in os.walk(folder))
