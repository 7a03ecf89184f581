"""Turns a spec into the tree of mounts that the sandbox sees.

A mask over a file falls off when the file is replaced, and nothing can mask a path that is not there
yet. So the folder around such a path is rebuilt: an empty, read-only one takes its place, and its other
entries are mounted into that one by one.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.sandbox.spec import PROGRAM_HOME, TMP, VAR_TMP, Mount, SandboxSpec

ROOT = Path("/")
# All that a confined sandbox has of the host.
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/nix/store")
# /run is left out for its sockets, but name resolution and NixOS's programs lead through it.
_FROM_RUN = ("/etc/resolv.conf", "/run/current-system", "/run/opengl-driver")


@dataclass(frozen=True)
class Node:
    kind: Literal["read", "write", "overlay", "cache", "empty", "scratch", "mask", "link", "dev", "proc"]
    # The host's path, or what a link points to.
    source: Path = ROOT
    # Commands must be able to add entries here, so it is never rebuilt.
    granted: bool = False
    # It may have gone by the time the sandbox starts.
    optional: bool = False

    @property
    def shows_host(self) -> bool:
        return self.kind in ("read", "write", "overlay", "cache")


def plan_mounts(spec: SandboxSpec) -> dict[Path, Node]:
    """Return each mount under its path in the sandbox, parents first."""
    tree = _Tree(spec)
    protected = [_resolve(path) for path in spec.protected]
    readable = [*map(Path, _FROM_RUN), *spec.readable]
    if spec.form == "confined":
        readable += map(Path, _SYSTEM)

    # Of two steps for one path, the later wins.
    steps: list[tuple[Path, Callable[[Path], None]]] = []
    for path in map(_resolve, (*spec.writable, *spec.guarded)):
        is_protected = any(map(path.is_relative_to, protected))
        steps.append((path, tree.protect if is_protected else tree.grant))
    steps += [(path, tree.protect) for path in _with_aliases(protected, spec.mounts)]
    steps += [(mount.target, partial(tree.mount, mount)) for mount in spec.mounts]
    steps += [(path, tree.hide) for path in _with_aliases(_with_targets(spec.hidden), spec.mounts)]
    steps += [(path, tree.show) for path in _with_targets(readable)]
    for path, step in sorted(steps, key=lambda step: len(step[0].parts)):
        step(path)
    return tree.finish()


def _resolve(path: Path) -> Path:
    # Unlike `Path.resolve`, this accepts a loop of links.
    return Path(os.path.realpath(path))


def _with_targets(paths: Iterable[Path]) -> list[Path]:
    """Return each path in its real folder and, for a link, its target too."""
    paths = list(paths)
    folders = {folder: _resolve(folder) for folder in {path.parent for path in paths}}
    entries = [folders[path.parent] / path.name for path in paths]
    return [*entries, *(_resolve(entry) for entry in entries if os.path.islink(entry))]


def _with_aliases(paths: list[Path], mounts: tuple[Mount, ...]) -> Iterator[Path]:
    """Yield each path, and wherever else a mount shows it."""
    yield from paths
    for mount in mounts:
        inside = f"{mount.source}/"
        yield from (
            mount.target / path.relative_to(mount.source) for path in paths if str(path).startswith(inside)
        )


class _Tree:
    def __init__(self, spec: SandboxSpec) -> None:
        roots = {"alone": Node("read"), "nested": Node("write"), "confined": Node("empty")}
        self._nodes = {
            ROOT: roots[spec.form],
            Path("/proc"): Node("proc"),
            Path("/dev"): Node("dev"),
            Path("/run"): Node("empty"),
            PROGRAM_HOME: Node("scratch"),
        }
        for mount in spec.temporary_mounts:
            self._nodes[mount.target] = Node("write", mount.source, granted=True)
        if spec.form == "nested":
            self._nodes[Path("/sys")] = Node("read", Path("/sys"))
            # Codex's sandbox traces /tmp to its source, and does not start unless that path is there.
            temporary = self._nodes[TMP]
            self._nodes[_resolve(temporary.source)] = temporary
        self._targets = {mount.target for mount in spec.mounts}

    def grant(self, path: Path) -> None:
        if os.path.exists(path):
            self._put(path, Node("write", path, granted=True))

    def mount(self, mount: Mount, path: Path) -> None:
        self._put(path, Node(mount.access, mount.source, granted=mount.access != "read"))

    def show(self, path: Path) -> None:
        if self._host_path(path) == path or self._is_replaced(path):
            return
        if os.path.islink(path):
            self._put(path, Node("link", _resolve(path)))
        elif os.path.exists(path):
            self._put(path, Node("read", path))

    def protect(self, path: Path) -> None:
        if self._host_path(path) != path:
            self.show(path)
        elif self._cover(path)[1].kind == "write" and os.path.exists(path):
            self._put(path, Node("read", path))

    def hide(self, path: Path) -> None:
        if path in self._nodes and self._cover(path.parent)[1].kind == "empty":
            del self._nodes[path]
        elif (host := self._host_path(path)) is None or self._cover(path)[0] in (TMP, VAR_TMP):
            return
        elif os.path.isdir(host) and not os.path.islink(host):
            self._nodes[path] = Node("empty")
        elif self._rebuild_around(path):
            self._nodes.pop(path, None)
        elif os.path.exists(host) and not os.path.islink(host):
            self._nodes[path] = Node("mask")

    def finish(self) -> dict[Path, Node]:
        for path, node in list(self._nodes.items()):
            if path == ROOT:
                continue
            top, cover = self._cover(path.parent)
            if node.kind == "empty" and cover.kind == "empty":
                del self._nodes[path]
            elif cover.kind == "write":
                self._pin(path, top, cover)
        return dict(sorted(self._nodes.items(), key=lambda item: item[0].parts))

    def _cover(self, path: Path) -> tuple[Path, Node]:
        """Return the mount that a path lies in."""
        while path not in self._nodes:
            path = path.parent
        return path, self._nodes[path]

    def _host_path(self, path: Path) -> Path | None:
        top, node = self._cover(path)
        return node.source.joinpath(*path.parts[len(top.parts) :]) if node.shows_host else None

    def _is_replaced(self, path: Path) -> bool:
        """Tell whether one of the spec's mounts has put something else at this path."""
        host = self._host_path(path)
        if host is None or self._cover(path)[0] not in self._targets or not os.path.exists(host):
            return False
        # An empty folder is the mount point that an earlier start left.
        return not host.is_dir() or any(host.iterdir())

    def _put(self, path: Path, node: Node) -> None:
        host = self._host_path(path)
        if host and not os.path.lexists(host):
            # There is nothing to mount on, and the host's folder is not ours to add to.
            self._rebuild_around(path)
        self._nodes[path] = node

    def _rebuild_around(self, path: Path) -> bool:
        """Rebuild the nearest folder above a path that exists. Returns whether it could."""
        for folder in path.parents:
            host = self._host_path(folder)
            if host is None:
                return True
            if os.path.isdir(host):
                break
        assert host
        cover = self._cover(folder)[1]
        if cover.granted:
            return False
        try:
            entries = list(os.scandir(host))
        except PermissionError:
            return False
        self._nodes[folder] = Node("empty")
        for entry in entries:
            if entry.is_symlink():
                self._nodes.setdefault(folder / entry.name, Node("link", Path(os.readlink(entry))))
            elif entry.is_dir() or entry.is_file():
                self._nodes.setdefault(folder / entry.name, Node(cover.kind, Path(entry), optional=True))
        return True

    def _pin(self, path: Path, top: Path, cover: Node) -> None:
        """Make a mount of each folder on the way to a mount, so that no command can rename one.

        That would free a hidden or protected path, or put a link where the next start mounts.
        """
        for step in reversed((path, *path.parents)[: len(path.parts) - len(top.parts)]):
            host = cover.source / step.relative_to(top)
            is_link = os.path.islink(host) and self._nodes.get(step, cover).kind != "link"
            if is_link or (step != path and os.path.isfile(host)):
                detail = f"Cannot mount {path} in the sandbox, because {host} is a link or a file."
                raise TurnkeeperError.of("sandbox_unavailable", detail, hint="Remove it.")
            if step != path and os.access(host.parent, os.W_OK):
                host.mkdir(exist_ok=True)
                self._nodes[step] = replace(cover, source=host)
