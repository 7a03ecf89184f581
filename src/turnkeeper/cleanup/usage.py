"""Measures folders. A link counts as itself and is never followed."""

import contextlib
import os
import shutil
import stat
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from turnkeeper.api.admin import DiskUse
from turnkeeper.sandbox.spec import STORAGE_FOLDERS
from turnkeeper.settings import Settings
from turnkeeper.store.database import database_file
from turnkeeper.workspace.checkpoints.seeds import seeds_folder
from turnkeeper.workspace.trash.entries import Trash

BLOCK = 512

_PARTS = {
    "rollouts": "rollouts",
    "worktree": "worktrees",
    "checkpoints": "checkpoints",
    **dict.fromkeys(STORAGE_FOLDERS, "temporary"),
}


def walk(top: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield `top` and all beneath it. What vanishes meanwhile, or cannot be read, is left out."""
    waiting = [str(top)]
    while waiting:
        with contextlib.suppress(OSError):
            status = os.lstat(path := waiting.pop())
            yield path, status
            if stat.S_ISDIR(status.st_mode):
                waiting += (os.path.join(path, name) for name in os.listdir(path))


def measure(top: Path, links: Counter[tuple[int, int]] | None = None) -> int:
    """Return the bytes that removing `top` would free: not sparse holes, nor a file with a link elsewhere.

    Calls that share `links` count a file that they all have once, in the last of them.
    """
    total = 0
    links = Counter() if links is None else links
    for _, status in walk(top):
        if status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode):
            links[inode := (status.st_dev, status.st_ino)] += 1
            if links[inode] < status.st_nlink:
                continue
        total += status.st_blocks * BLOCK
    return total


def list_folders(parent: Path) -> list[Path]:
    try:
        with os.scandir(parent) as entries:
            return sorted(Path(entry.path) for entry in entries if entry.is_dir(follow_symlinks=False))
    except FileNotFoundError:
        return []


def disk_use(settings: Settings) -> DiskUse:
    parts = dict.fromkeys(("database", *_PARTS.values(), "homes", "trash", "other"), 0)
    links = Counter[tuple[int, int]]()
    database = database_file(settings.home).name
    named = {
        settings.homes: "homes",
        seeds_folder(settings.home): "checkpoints",
        Trash(settings.home).folder: "trash",
    }
    for entry in settings.home.iterdir():
        if entry != settings.sessions:
            part = "database" if entry.name.startswith(database) else "other"
            parts[named.get(entry, part)] += measure(entry, links)
    for folder in list_folders(settings.sessions):
        with contextlib.suppress(FileNotFoundError):
            for entry in folder.iterdir():
                parts[_PARTS.get(entry.name, "other")] += measure(entry, links)
    disk = shutil.disk_usage(settings.home)
    return DiskUse(disk.free, disk.total, sum(parts.values()), parts)
