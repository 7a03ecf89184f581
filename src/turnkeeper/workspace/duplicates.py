"""Stores equal content once, in folders whose files are named after their content and never change."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

# Less than this is not worth a look at the other folders.
WORTHWHILE_BYTES = 1 << 20
_NAMED_BY_CONTENT = re.compile(r"[0-9a-f]{38,64}|pack-[0-9a-f]+\.pack")


def _walk_files(folder: Path) -> Iterator[tuple[str, str, os.stat_result]]:
    """Yield each file's name within the folder, path and status."""
    for parent, _, names in os.walk(folder):
        for path in (f"{parent}/{name}" for name in names if _NAMED_BY_CONTENT.fullmatch(name)):
            with contextlib.suppress(FileNotFoundError):
                yield path.removeprefix(str(folder)), path, os.lstat(path)


def is_worth_linking(folder: Path) -> bool:
    unshared = (status.st_blocks * 512 for _, _, status in _walk_files(folder) if status.st_nlink == 1)
    return sum(unshared) >= WORTHWHILE_BYTES


def link_duplicates(folders: Iterable[Path], *, dry_run: bool = False) -> int:
    """Replace each file with a hard link to its first namesake. Returns the bytes that this freed."""
    first: dict[tuple[str, int], tuple[str, int]] = {}
    freed = 0
    for folder in folders:
        for name, path, status in _walk_files(folder):
            original, inode = first.setdefault((name, status.st_size), (path, status.st_ino))
            if inode == status.st_ino or status.st_nlink > 1:
                continue
            # Either may be removed meanwhile, and some file systems have no hard links.
            with contextlib.suppress(OSError):
                if not dry_run:
                    _replace_with_link(path, original)
                freed += status.st_blocks * 512
    return freed


def _replace_with_link(path: str, original: str) -> None:
    draft = Path(f"{path}.link")
    draft.unlink(missing_ok=True)
    os.link(original, draft)
    draft.replace(path)
