"""Saves an answer to a file, and keeps the disk's errors apart from the connection's."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError, is_disk_full
from turnkeeper.files import replacing


@contextmanager
def saving(path: Path) -> Iterator[Callable[[bytes], None]]:
    """Yield a function that writes a chunk. Once the block ends, the file is whole and on the disk."""
    with ExitStack() as stack:
        with _naming_errors(path):
            file = stack.enter_context(replacing(path, backup=True))

        def write(chunk: bytes) -> None:
            # Past the buffer, whose failed write would fail again as the file is closed.
            with _naming_errors(path):
                while chunk:
                    chunk = chunk[os.write(file.fileno(), chunk) :]

        yield write
        with _naming_errors(path):
            stack.close()


@contextmanager
def _naming_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        code = "store_full" if is_disk_full(error) else "system_error"
        raise TurnkeeperError.of(code, f"{path} was not saved: {error.strerror}.", path=str(path)) from error
