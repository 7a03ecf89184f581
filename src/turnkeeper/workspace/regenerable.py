"""Recognises the folders that tools make again, if git ignores them."""

import os
from pathlib import Path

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
