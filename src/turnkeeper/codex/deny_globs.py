"""Writes the keys of a permission profile's `deny` entries, which Codex reads as globs if they look like one.

On macOS it turns each glob into a regular expression that is judged at every access. So globs can deny
all of a folder, entries that are not there yet included, except the way to a few paths.
"""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import permutations
from pathlib import Path

# These mean themselves in a class and between braces, and each is one byte.
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.-]+")
# Seatbelt is reported to refuse a string of over a kilobyte, and a profile with very many paths.
_PREFIXES_PER_GLOB = 8
_MAX_LISTED = 64


def looks_like_glob(path: Path) -> bool:
    return any(sign in str(path) for sign in "*?[]")


def spell_denial(path: Path) -> list[str]:
    """Return the keys that deny one path and all beneath it, whatever its name."""
    return _with_contents(_escape(path)) if looks_like_glob(path) else [str(path)]


def map_ways(root: Path, kept: Iterable[Path]) -> dict[Path, set[str]]:
    """Map each folder between `root` and the kept paths to the names in it that lead on, parents first.

    It is empty if globs cannot tell those names from all others.
    """
    inside = {path for path in kept if root in path.parents}
    ways: dict[Path, set[str]] = {}
    for path in sorted(path for path in inside if inside.isdisjoint(path.parents)):
        parts = path.relative_to(root).parts
        for depth, name in enumerate(parts):
            ways.setdefault(root.joinpath(*parts[:depth]), set()).add(name)
    return ways if all(map(_can_exclude, ways.values())) else {}


def build_globs(folder: Path, kept: set[str]) -> Iterator[str]:
    """Yield globs that match every entry of a folder but the kept ones, and all beneath them."""
    prefixes = sorted({name[:length] for name in kept for length in range(len(name) + 1)})
    for start in range(0, len(prefixes), _PREFIXES_PER_GLOB):
        group = prefixes[start : start + _PREFIXES_PER_GLOB]
        others = ",".join(pattern for prefix in group for pattern in _match_others(prefix, kept))
        yield from _with_contents(f"{_escape(folder)}/{{{others}}}")


def list_other_entries(folder: Path, kept: set[str]) -> list[Path]:
    """List the entries to deny by name too. Of many, as sessions can be, they are the last by name."""
    # Codex would deny a link's target, and cannot be told of a name that is not UTF-8.
    entries = (path for path in folder.glob("*") if path.name.isprintable() and not os.path.islink(path))
    return sorted(path for path in entries if path.name not in kept)[-_MAX_LISTED:]


def _can_exclude(names: set[str]) -> bool:
    # A class matches `/` too, so what follows the longer of two such names would cover the shorter's files.
    nested = any(longer.startswith(shorter) for shorter, longer in permutations(names, 2))
    return not nested and all(map(_PLAIN_NAME.fullmatch, names))


def _match_others(prefix: str, kept: set[str]) -> list[str]:
    """Return patterns for the names that share this prefix with a kept one, and no more than this."""
    if prefix in kept:
        return [f"{prefix}?*"]
    # Sorted, a hyphen comes first, where it makes no range.
    following = "".join(sorted({name[len(prefix)] for name in kept if name.startswith(prefix)}))
    return [*filter(None, [prefix]), f"{prefix}[!{following}]*"]


def _escape(path: Path) -> str:
    return re.sub(r"[*?\[{}]", r"[\g<0>]", str(path).replace("\\", "\\\\"))


def _with_contents(glob: str) -> list[str]:
    return [glob, f"{glob}/**"]
