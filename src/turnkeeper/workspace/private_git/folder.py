"""Where a session's inner git folder lies, how a sandbox shows it, and what the last sync agreed on."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from turnkeeper.files import write_private
from turnkeeper.sandbox.bubblewrap import build_arguments
from turnkeeper.sandbox.spec import Mount, SandboxSpec
from turnkeeper.workspace import path_json
from turnkeeper.workspace.git import Git, Repository, find_git, find_git_dirs
from turnkeeper.workspace.private_git.index import Entries
from turnkeeper.workspace.private_git.refs import Head

# Where a sandbox has the parts of the outer repository that the inner one reads.
LENT = Path("/run/git")
# The user's settings, which the inner folder's own config includes.
CONFIG = LENT / "config"

Stamps = dict[str, list[int]]


class State(Struct, kw_only=True):
    """The content of `state.json`. A side that differs from it has changed since the last sync."""

    # The outer repository.
    root: str
    git_dir: str
    common_dir: str
    # The only ref that the agent may move there. None for a clone, whose refs are all the session's.
    branch: str | None
    # The outer folder that is shown at each path under `LENT`.
    lent: dict[str, str]
    refs: dict[str, str]
    # For a branch: the last commit that the user put on it.
    users_tips: dict[str, str]
    inner_head: Head
    outer_head: Head
    # The user has detached the outer HEAD, which frees the branch for another checkout.
    stays_detached: bool
    stashes: list[str]
    merge_heads: list[str]
    version: Literal[1] = 1

    @property
    def repository(self) -> Repository:
        return Repository(Path(self.root), Path(self.git_dir), Path(self.common_dir))


class Seen(Struct, frozen=True):
    """The content of `seen.json`: each side's stamps when they last agreed. Empty ones call for a sync."""

    inner: Stamps = {}
    outer: Stamps = {}
    version: Literal[1] = 1


class PrivateGit:
    """Calls block."""

    def __init__(self, session_folder: Path) -> None:
        self.folder = session_folder / "git"
        # The only part that a sandbox can write.
        self.inner = self.folder / "inner"
        # In a fork of a clone: its parent's submodules, until the inner folder is made.
        self.inherited_modules = self.folder / "modules"

    @property
    def exists(self) -> bool:
        return os.path.exists(f"{self.folder}/state.json")

    def load(self) -> State:
        return path_json.decode((self.folder / "state.json").read_bytes(), State)

    def save(self, state: State) -> None:
        write_private(self.folder / "state.json", path_json.encode(state))

    def load_seen(self) -> Seen:
        try:
            return path_json.decode((self.folder / "seen.json").read_bytes(), Seen)
        except (FileNotFoundError, ValueError):
            return Seen()

    def save_seen(self, seen: Seen) -> None:
        write_private(self.folder / "seen.json", path_json.encode(seen), durable=False)

    def load_index(self) -> Entries:
        return path_json.decode((self.folder / "index.json").read_bytes(), Entries)

    def save_index(self, entries: Entries) -> None:
        write_private(self.folder / "index.json", path_json.encode(entries))

    def find_mount_point(self, state: State) -> Path:
        """Return the inner folder's path in a sandbox. Outside, that path leads to nothing of the agent's."""
        return self.folder / "mounted" if state.branch else Path(state.git_dir)

    def list_mounts(self, state: State, access: Literal["read", "write"]) -> list[Mount]:
        mounts = [
            Mount(self.inner, self.find_mount_point(state), access),
            Mount(self.folder / "config", CONFIG, "read"),
        ]
        lent = ((Path(source), LENT / name) for name, source in state.lent.items())
        return mounts + [Mount(source, target, "read") for source, target in lent if source.is_dir()]

    def open_inner(self, state: State, bwrap: Path) -> Git:
        """Return a git for the inner folder. Each call runs in a sandbox, and its answer is the agent's."""
        root = Path(state.root)
        prefix = Path(find_git()).resolve().parent.parent
        spec = SandboxSpec(
            form="confined",
            cwd=root,
            storage=self.folder / "sandbox",
            readable=(root, *(prefix / name for name in ("bin", "lib", "libexec"))),
            mounts=tuple(self.list_mounts(state, "write")),
        )
        _, arguments = build_arguments(bwrap, spec, self.folder)
        sandbox = tuple(map(str, (bwrap, *arguments, "--")))
        return Git(root, self.find_mount_point(state), ours=True, sandbox=sandbox)

    def stamp_inner(self) -> Stamps:
        modules = self.inner / "modules"
        around_modules = {modules, *(git_dir.parent for git_dir in find_git_dirs(modules))}
        return _stamp([*_list_watched(self.inner, self.inner), *around_modules])

    def needs_sync(self) -> bool:
        """Tell whether either side has changed. It runs no git."""
        if not self.exists:
            return False
        seen = self.load_seen()
        return _is_stale(seen.inner) or _is_stale(seen.outer)

    def list_unsynced(self) -> dict[str, Path]:
        """Return the folders that may hold work which the outer one lacks, each with a name for the trash."""
        if not self.exists:
            return {}
        if _is_stale(self.load_seen().inner):
            return {"session.git": self.inner}
        modules = self.inner / "modules"
        is_used = any((git_dir / "index").exists() for git_dir in find_git_dirs(modules))
        return {"session-modules.git": modules} if is_used else {}


def stamp_outer(repository: Repository) -> Stamps:
    return _stamp(_list_watched(repository.git_dir, repository.common_dir))


def _is_stale(stamps: Stamps) -> bool:
    """Tell whether git has written to a side since it was stamped. It takes one `lstat` for each path."""
    return not stamps or any(_read_stamp(path) != stamp for path, stamp in stamps.items())


def _list_watched(git_dir: Path, common_dir: Path) -> Iterator[Path]:
    yield from (git_dir / name for name in ("HEAD", "index", "MERGE_HEAD"))
    yield from (common_dir / name for name in ("packed-refs", "reftable", "logs/refs/stash"))
    # Git moves a ref by renaming a file, which shows in the time of its folder.
    refs = common_dir / "refs"
    yield from [refs] if refs.is_symlink() else (Path(folder) for folder, _, _ in os.walk(refs))


def _stamp(paths: Iterable[Path]) -> Stamps:
    return {path: _read_stamp(path) for path in map(str, paths)}


def _read_stamp(path: str) -> list[int]:
    try:
        status = os.lstat(path)
    except OSError:
        return []
    return [status.st_ino, status.st_size, status.st_mtime_ns]
