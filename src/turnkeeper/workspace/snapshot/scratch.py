"""A git folder of our own over a work tree, for work that must not read or change the repository's config."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from turnkeeper.workspace.git import Git, Repository, quote


@contextmanager
def open_scratch_repository(repository: Repository, parent: Path) -> Iterator[Repository]:
    """Make an empty git folder in `parent` that borrows the repository's objects and work tree."""
    format = repository.git().text("rev-parse", "--show-object-format")
    with tempfile.TemporaryDirectory(dir=parent, prefix="scratch-") as name:
        folder = Path(name)
        Git(folder, ours=True).run("init", "--quiet", "--bare", "--template=", f"--object-format={format}")
        borrowed = os.fsencode(quote(repository.common_dir / "objects"))
        (folder / "objects" / "info" / "alternates").write_bytes(borrowed)
        yield Repository(repository.root, folder, folder)
