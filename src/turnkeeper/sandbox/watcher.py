"""Looks after a running sandbox from the gateway's process, and so also while the server is down.

It hides what the host makes after the sandbox's start, gives up borrowed folders that `rm` asks for, and
holds the sandbox to its limits when no server does.
"""

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from turnkeeper.sandbox import remounting
from turnkeeper.sandbox.instance import Sandbox
from turnkeeper.sandbox.limits import LimitMonitor
from turnkeeper.sandbox.private import (
    find_user_folder,
    list_host_sockets,
    list_store_folders,
    list_xdg_stores,
)

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


class Watcher:
    """Polls one sandbox in a thread of its own, since measuring a folder can take long."""

    def __init__(self, sandbox: Sandbox, pid: int) -> None:
        self._sandbox = sandbox
        self._init = Path(f"/proc/{pid}")
        self._closed = threading.Event()
        # So that a lasting fault is logged once.
        self._logged: set[str] = set()
        threading.Thread(target=self._run, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        steps: list[Callable[[], None]] = []
        while not self._closed.wait(_POLL_SECONDS):
            if not steps and self._sandbox.list_processes():
                with contextlib.suppress(FileNotFoundError):
                    steps = self._plan()
            for step in steps:
                try:
                    step()
                except OSError as error:
                    if str(error) not in self._logged and self._sandbox.find_init():
                        log.warning("cannot look after %s: %s", self._sandbox.folder.name, error)
                    self._logged.add(str(error))

    def _plan(self) -> list[Callable[[], None]]:
        settings = self._sandbox.read_settings()
        variables = settings["environment"]
        writable = _resolve(settings["writable"])
        opened = writable | _resolve(settings["readable"])
        stores = _resolve(folder / name for folder, name in list_xdg_stores(variables))
        if not _is_within(find_user_folder(variables, "HOME", "").resolve(), writable):
            # Then the session's own variables have moved them there, and they are not the user's.
            stores = {store for store in stores if not _is_within(store, writable)}
        hidden = stores | _resolve(settings["hidden"])
        store_folders = _resolve(list_store_folders(variables))
        steps: list[Callable[[], None]] = [
            partial(self._rebuild, [folder for folder in store_folders if not _is_within(folder, writable)]),
            partial(self._mask, hidden, opened, writable),
            partial(self._unmount_marked, settings["removable"]),
        ]
        if monitor := LimitMonitor.load(self._sandbox):
            steps.append(monitor.enforce_if_unattended)
        return steps

    def _rebuild(self, folders: list[Path]) -> None:
        """Rebuild these folders now, since at the start each entry would delay the first token."""
        self._change_exposed(folders, remounting.rebuild)

    def _mask(self, hidden: set[Path], opened: set[Path], writable: set[Path]) -> None:
        # With the host's network, the list has the sandbox's own sockets too.
        sockets = (path for path in _resolve(list_host_sockets()) if not _is_within(path, writable))
        self._change_exposed(sorted({*hidden, *sockets} - opened), remounting.mask)

    def _unmount_marked(self, removable: dict[str, list[str]]) -> None:
        for mark in [mark for mark in removable if os.path.lexists(mark)]:
            for target in removable.pop(mark):
                remounting.change_mounts(self._init, partial(remounting.unmount, Path(target)))

    def _change_exposed(self, paths: list[Path], change: Callable[[Path], None]) -> None:
        """Change those paths at which the sandbox has the host's own file."""
        root = self._init / "root"
        exposed = {path: found for path in paths if (found := _identify(path))}
        exposed = {path: found for path, found in exposed.items() if _identify(f"{root}{path}") == found}
        if not exposed:
            return

        def change_all() -> None:
            for path, found in exposed.items():
                if _identify(path) == found:
                    change(path)

        remounting.change_mounts(self._init, change_all)
        # A command under Codex's own sandbox has a copy of the mounts from when it began.
        seen = {_identify(self._init / "ns/mnt")}
        for process in self._sandbox.list_processes():
            if (namespace := _identify(process / "ns/mnt")) not in seen:
                seen.add(namespace)
                with contextlib.suppress(OSError):
                    remounting.change_mounts(process, change_all)


def _resolve(paths: Iterable[str | Path]) -> set[Path]:
    return {Path(os.path.realpath(path)) for path in paths}


def _is_within(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, folders))


def _identify(path: str | Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
