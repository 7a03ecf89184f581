"""Seeds: what the checkpoints of sessions that work in place can start from, made once for them all.

A seed is a git folder with the content of the user's index. It never changes, holds nothing that
a session's checkpoints add, and goes with the last session that started from it.
"""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from turnkeeper.files import remove_tree
from turnkeeper.workspace.checkpoints.scope import Scope
from turnkeeper.workspace.git import lock_folder

LINK = "seed"


def seeds_folder(data_folder: Path) -> Path:
    return data_folder / "seeds"


@dataclass(frozen=True)
class Seed:
    """A checkpoint folder that sessions start from.

    A member is a session whose link leads here. `members/` only says where to look for those links.
    """

    folder: Path

    @classmethod
    def of(cls, git_dir: Path) -> Self | None:
        link = git_dir / LINK
        return cls(link.resolve().parent) if link.is_symlink() else None

    @classmethod
    def for_scope(cls, seeds: Path, scope: Scope, config: bytes) -> Self:
        key = msgspec.json.encode((scope, config, scope.index_time()))
        return cls(seeds / hashlib.sha256(key).hexdigest()[:24])

    @property
    def git_dir(self) -> Path:
        return self.folder / "checkpoints"

    def join(self, git_dir: Path) -> None:
        """Keep the seed for as long as this git folder, which is in a session's folder, is there."""
        link = git_dir / LINK
        entry = self.folder / "members" / git_dir.parent.name
        self.folder.parent.mkdir(mode=0o700, exist_ok=True)
        with lock_folder(self.folder.parent):
            for source, target in ((entry, link), (link, self.git_dir)):
                source.parent.mkdir(parents=True, exist_ok=True)
                source.unlink(missing_ok=True)
                source.symlink_to(
                    os.path.relpath(target.parent.resolve() / target.name, source.parent.resolve())
                )

    def populate(self, git_dir: Path) -> None:
        """Make a member's git folder like the seed, out of links. What is written there replaces them."""
        (git_dir / "objects").mkdir()
        (git_dir / "objects" / "info").symlink_to(f"../{LINK}/info")
        # Git would write through a symbolic link to these.
        for file in (self.git_dir / "HEAD", *self.git_dir.glob("*index*")):
            try:
                os.link(file, git_dir / file.name)
            except OSError:
                shutil.copy2(file, git_dir)
        for name in ("config", "info", "refs", "latest.json", "scope.json"):
            (git_dir / name).symlink_to(f"{LINK}/{name}")

    def members(self) -> Iterator[str]:
        """Yield the ids of the sessions that use this seed."""
        with contextlib.suppress(FileNotFoundError), os.scandir(self.folder / "members") as entries:
            for entry in entries:
                if os.path.realpath(entry) == os.path.realpath(self.git_dir):
                    yield entry.name

    def remove_if_unused(self) -> None:
        with lock_folder(self.folder.parent):
            if not any(self.members()):
                # First, so that a crash leaves nothing that looks usable.
                (self.git_dir / "scope.json").unlink(missing_ok=True)
                remove_tree(self.folder)
