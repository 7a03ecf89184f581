"""Changes the mounts of a sandbox that runs. No process inside has the right to."""

import contextlib
import ctypes
import os
from collections.abc import Callable
from pathlib import Path

from turnkeeper.sandbox import namespaces
from turnkeeper.sandbox.namespaces import check, libc
from turnkeeper.sandbox.spec import PROGRAM_HOME

_MS_RDONLY = 1
_MS_REMOUNT = 32
_MS_BIND = 4096
_MS_MOVE = 8192
_MS_REC = 16384
_MNT_DETACH = 2
_UMOUNT_NOFOLLOW = 8
_STAGING = PROGRAM_HOME / "staging"


def change_mounts(process: Path, change: Callable[[], None]) -> None:
    """Call `change` among the mounts of the process that has this folder in a /proc. Raises `OSError`."""
    # Nothing can leave a user namespace, so a child goes in.
    if (child := os.fork()) == 0:
        code = 1
        try:
            namespaces.join(process, ("mnt",))
            change()
            code = 0
        except OSError as error:
            code = error.errno or 1
        finally:
            os._exit(code)
    if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        raise OSError(code, os.strerror(code))


def mask(path: Path) -> None:
    """Cover a folder with an empty one, and anything else with /dev/null."""
    if path.is_dir():
        _mount("tmpfs", path, _MS_RDONLY, "tmpfs")
    else:
        _mount(os.devnull, path, _MS_BIND)


def rebuild(folder: Path) -> None:
    """Put a read-only folder with the same entries in a folder's place, so that no later entry is seen."""
    # Aside, so that a running command never finds it half full.
    _STAGING.mkdir(exist_ok=True)
    _mount("tmpfs", _STAGING, 0, "tmpfs")
    for entry in os.scandir(folder):
        copy = _STAGING / entry.name
        with contextlib.suppress(FileNotFoundError):
            if entry.is_symlink():
                copy.symlink_to(os.readlink(entry))
                continue
            if entry.is_dir():
                copy.mkdir()
            else:
                copy.touch()
            _mount(entry.path, copy, _MS_BIND | _MS_REC)
    _mount("", _STAGING, _MS_REMOUNT | _MS_BIND | _MS_RDONLY)
    _mount(str(_STAGING), folder, _MS_MOVE)


def unmount(path: Path) -> None:
    check(libc.umount2(bytes(path), _MNT_DETACH | _UMOUNT_NOFOLLOW))


def _mount(source: str, target: Path, flags: int, kind: str = "") -> None:
    check(libc.mount(os.fsencode(source), bytes(target), kind.encode(), ctypes.c_ulong(flags), None))
