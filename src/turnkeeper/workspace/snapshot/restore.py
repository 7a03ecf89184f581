"""Puts a captured state into a clone or an empty folder. It overwrites nothing that is saved nowhere else."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.files import remove_tree, write_private
from turnkeeper.formatting import join_names
from turnkeeper.workspace.git import Git, Repository, join_paths, lock_folder
from turnkeeper.workspace.objects import LINK, detect_algorithm
from turnkeeper.workspace.snapshot.blobs import Blobs
from turnkeeper.workspace.snapshot.capture import find_repository
from turnkeeper.workspace.snapshot.disk import is_half_written, is_there, lstat_at, remove_file, write_file
from turnkeeper.workspace.snapshot.filters import find_doubtful, find_filters
from turnkeeper.workspace.snapshot.leftovers import remove_written, roll_back
from turnkeeper.workspace.snapshot.objects import as_lines, stream_output
from turnkeeper.workspace.snapshot.state import (
    ABSENT,
    GITLINK,
    History,
    Staged,
    TreeState,
    WorkFile,
    decode_path,
    encode_path,
    list_parents,
)
from turnkeeper.workspace.snapshot.status import (
    Entry,
    Indexed,
    query_git,
    read_current_branch,
    read_index,
    read_status,
    resolve_commit,
    write_index,
)
from turnkeeper.workspace.trash.clearing import Clearing
from turnkeeper.workspace.trash.entries import Cause, Trash
from turnkeeper.workspace.trash.rewriting import ChangedMeanwhile
from turnkeeper.workspace.tree import Version, WorkingTree

MAX_CHECKED_OUT = 1_000_000
# In the git folder, from the first write until HEAD has moved.
_UNDER_WAY = "turnkeeper-restore"
_DOUBTFUL_HINT = (
    "Run `git status` there, so that git checks its filtered files. Commit any edit, and try again."
)


def restore(
    state: TreeState,
    blobs: Blobs,
    folder: Path,
    *,
    branch: str | None = None,
    limit: int | None = None,
    trash: tuple[Trash, Cause] | None = None,
) -> Path:
    """Restore a state, and return the folder to work in. `branch` replaces the state's own.

    It can be repeated: a state that is there already is left alone, and a restore that was killed is
    finished. `limit` bounds the bytes that are checked out. A folder of the user's needs a `trash`.
    """
    if state.history is None:
        _restore_files(folder, state.files, blobs)
        return folder
    history = msgspec.structs.replace(state.history, branch=branch or state.history.branch)
    with contextlib.ExitStack() as undo:
        repository = _prepare_repository(folder, history, state.subfolder, undo)
        with lock_folder(repository.git_dir) as lock:
            git = Git(repository.root, repository.git_dir, locks=(lock,))
            _Restoration(git, repository.git_dir, state, history, blobs, limit, trash).run()
        undo.pop_all()
    workspace = repository.root / decode_path(state.subfolder)
    if workspace.resolve() != workspace:
        raise _wrong_repository(f"{workspace}, where the work was done, leads through a link.")
    workspace.mkdir(parents=True, exist_ok=True)
    return workspace


def _wrong_repository(detail: str, hint: str | None = None) -> TurnkeeperError:
    return TurnkeeperError.of("handoff_wrong_repository", detail, hint=hint)


def _refuse_local_work(found: Iterable[str], what: str, hint: str | None = None) -> None:
    if paths := sorted(set(found)):
        detail = f"Local work {what}: {join_names(paths)}."
        raise TurnkeeperError.of("handoff_conflict", detail, hint=hint, paths=paths)


def _prepare_repository(
    folder: Path, history: History, subfolder: str, undo: contextlib.ExitStack
) -> Repository:
    repository = find_repository(folder)
    if repository and folder in (repository.root, repository.root / decode_path(subfolder)):
        return repository
    if history.bases or any(folder.iterdir()):
        raise _wrong_repository(f"{folder} is not the top of a git repository.")
    undo.callback(remove_tree, folder / ".git")
    Git(folder).run("init", "--quiet", f"--object-format={history.object_format}")
    return Repository(folder, folder / ".git", folder / ".git")


def _restore_files(folder: Path, files: list[WorkFile], blobs: Blobs) -> None:
    missing = [file for file in files if file.blob and not is_there(folder, file)]
    paths = [f.path for f in missing if not is_half_written(folder, f.path, blobs.path(f.blob or ""))]
    _refuse_local_work(_find_obstacles(folder, paths, {}), "would be overwritten")
    with contextlib.ExitStack() as undo:
        undo.callback(remove_written, folder, missing, blobs)
        _write_files(folder, missing, blobs)
        undo.pop_all()


def _find_obstacles(root: Path, paths: Iterable[str], index: dict[str, Indexed]) -> Iterator[str]:
    """Yield what writing these paths would destroy, and git could not give back: ignored files too."""

    def saved(path: str) -> bool:
        return path in index and not index[path].unwatched

    for path in paths:
        for place in (*list_parents(path), path):
            found = lstat_at(root, place)
            if found is None:
                break
            if not stat.S_ISDIR(found.st_mode):
                yield from () if saved(place) else (place,)
            elif place == path:
                yield from (name for name in _walk_files(root, path) if not saved(name))


def _walk_files(root: Path, path: str) -> Iterator[str]:
    for parent, folders, files in os.walk(root / decode_path(path)):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        yield from (encode_path(os.path.relpath(os.path.join(parent, name), root)) for name in files + links)


def _write_files(root: Path, files: list[WorkFile], blobs: Blobs, *, cleared: bool = False) -> None:
    # All removals first: a file may take the place of a folder, or the other way round.
    for file in files:
        # A file at a path that was cleared has just been saved. Only empty folders are left to remove.
        if not cleared or os.path.isdir(root / decode_path(file.path)):
            remove_file(root, file.path)
    for file in files:
        if file.blob:
            try:
                with blobs.path(file.blob).open("rb") as content:
                    write_file(root, file, content)
            except (OSError, ValueError) as error:
                detail = f"{file.path} cannot be written in {root}: {error}."
                raise TurnkeeperError.of("workspace_invalid", detail) from error


def _clear(clearing: Clearing | None, files: dict[str, Version]) -> None:
    try:
        if clearing:
            clearing.delete(files)
    except ChangedMeanwhile as changed:
        _refuse_local_work([encode_path(changed.path)], "would be overwritten")


def _restore_permissions(root: Path, files: dict[str, Version]) -> None:
    """Give files that git has checked out again the permissions that they had."""
    tree = WorkingTree(root)
    for path, (entry, permissions, _) in files.items():
        if (
            entry.mode != LINK
            and (found := tree.version(path, detect_algorithm(entry.blob)))
            and found.entry == entry
        ):
            with tree.open(path) as file:
                os.fchmod(file.fileno(), permissions)


def _split_entries(listing: IO[bytes]) -> Iterator[str]:
    rest = b""
    while chunk := listing.read(1 << 16):
        *entries, rest = (rest + chunk).split(b"\0")
        yield from map(os.fsdecode, entries)


class _Restoration:
    def __init__(
        self,
        git: Git,
        git_dir: Path,
        state: TreeState,
        history: History,
        blobs: Blobs,
        limit: int | None,
        trash: tuple[Trash, Cause] | None,
    ) -> None:
        self.git = git
        self.root = git.folder
        self.git_dir = git_dir
        self.state = state
        self.history = history
        self.blobs = blobs
        self.limit = limit
        self.ref = history.branch and f"refs/heads/{decode_path(history.branch)}"
        self.old_head = resolve_commit(git, "HEAD")
        self.before = self.old_head or git.text("hash-object", "-t", "tree", "--stdin")
        self.after = history.head or self.before
        self.trash = trash
        self.mark = git_dir / _UNDER_WAY

    def run(self) -> None:
        """Restore the state.

        Everything is checked before the first file is touched, and the branch moves last.
        """
        self._require_unlocked_index()
        digest = hashlib.sha256(msgspec.json.encode(self.state)).hexdigest()
        this_restore = f"v1 {self.before} {digest}\n".encode()
        if self.mark.exists() and self.mark.read_bytes() == this_restore:
            self._roll_back()
        edits, doubtful = self._read_edits()
        if self._is_needed(edits):
            self._load_objects()
            self._check_branches()
            index = read_index(self.git)
            checked_out = self._list_checked_out(index)
            paths = [*checked_out, *(file.path for file in self.state.files)]
            saved = {path: entry for path, entry in index.items() if path not in doubtful}
            hint = _DOUBTFUL_HINT if doubtful.intersection(paths) else None
            clearing = self.trash and Clearing(*self.trash, self.git, self.before, self.after)
            replaced = clearing.read(map(decode_path, paths)) if clearing else {}
            if replaced:
                # Checked again now that they are read, so that no later save passes for a clean file.
                self._is_needed(self._read_edits()[0])
            _refuse_local_work(_find_obstacles(self.root, paths, saved), "would be overwritten", hint)
            with contextlib.ExitStack() as undo:
                write_private(self.mark, this_restore)
                undo.callback(_restore_permissions, self.root, replaced)
                undo.callback(self._roll_back)
                _clear(clearing, replaced)
                self._write([path for path in checked_out if path in index], clearing)
                self._move_head()
                undo.pop_all()
        elif self.mark.exists():
            # It was killed just as HEAD had moved.
            self._move_head()
        self.mark.unlink(missing_ok=True)

    def _require_unlocked_index(self) -> None:
        if (lock := self.git_dir / "index.lock").exists():
            hint = f"If no git is running there, remove {lock}. Then try again."
            detail = f"Git is at work in {self.root}, or was killed there."
            raise TurnkeeperError.of("handoff_conflict", detail, hint=hint)

    def _roll_back(self) -> None:
        roll_back(self.git, self.state, self.blobs, self.before, self.after)
        self.mark.unlink()

    def _read_edits(self) -> tuple[list[Entry], set[str]]:
        """Return the local edits, and apart from them the filtered files that may or may not be edited."""
        # A submodule that is not at its recorded commit is not touched, so it is in nobody's way.
        edits = [e for e in read_status(self.git) if e.tracked and (e.staged or not e.submodule)]
        modified = [decode_path(entry.path) for entry in edits if entry.differs_from and not entry.staged]
        doubtful = set(map(encode_path, find_doubtful(self.git, modified)))
        return [entry for entry in edits if entry.path not in doubtful], doubtful

    def _is_needed(self, edits: list[Entry]) -> bool:
        state = self.state
        history = self.history
        if (
            (self.old_head, read_current_branch(self.git)) == (history.head, history.branch)
            and [item for entry in edits for item in entry.staged] == state.staged
            and {entry.path for entry in edits if not entry.submodule} <= {file.path for file in state.files}
            and all(is_there(self.root, file) for file in state.files)
        ):
            return False
        _refuse_local_work((entry.path for entry in edits), "is not committed")
        for name in ("MERGE_HEAD", "rebase-merge", "rebase-apply"):
            if (self.git_dir / name).exists():
                detail = f"A merge or rebase is under way in {self.root}."
                raise TurnkeeperError.of("handoff_conflict", detail)
        return True

    def _load_objects(self) -> None:
        git = self.git
        history = self.history
        for base in history.bases:
            if not resolve_commit(git, base):
                raise _wrong_repository(f"{self.root} lacks the commit {base}, which the work builds on.")
        if git.text("rev-parse", "--show-object-format") != history.object_format:
            raise _wrong_repository(f"{self.root} does not name its objects by {history.object_format}.")
        for name in history.packs:
            with self.blobs.path(name).open("rb") as pack:
                git.run("index-pack", "--stdin", "--strict", input=pack)
        if self.old_head and not (history.head and query_git(git, "merge-base", self.old_head, history.head)):
            hint = None if history.bases else "Resume into an empty folder."
            raise _wrong_repository(f"{self.root} has no commit in common with the work.", hint)

    def _check_branches(self) -> None:
        git = self.git
        name = self.history.branch
        elsewhere = "Resume on a new branch with --branch NAME, or in a fresh clone."
        if self.ref and git.attempt("check-ref-format", self.ref).returncode:
            raise TurnkeeperError.of("invalid_request", f"{name!r} cannot be the name of a branch.")
        if self.ref and resolve_commit(git, self.ref):
            if self._has_own_commits(self.ref, "--remotes"):
                detail = f"The branch {name} has commits that are neither pushed nor in the handoff."
                raise TurnkeeperError.of("handoff_conflict", detail, hint=elsewhere)
            if name != read_current_branch(git) and git.text(
                "for-each-ref", "--format=%(worktreepath)", self.ref
            ):
                detail = f"The branch {name} is checked out in another worktree."
                raise TurnkeeperError.of("handoff_conflict", detail, hint=elsewhere)
        if self.old_head and self._has_own_commits(self.old_head, "--remotes", "--branches", "--tags"):
            detail = "HEAD is detached, at commits that no branch holds."
            raise TurnkeeperError.of("handoff_conflict", detail, hint="Give them a branch first.")

    def _has_own_commits(self, tip: str, *kept_in: str) -> bool:
        arriving = [self.history.head] if self.history.head else []
        return bool(self.git.run("rev-list", "-1", tip, "--not", *arriving, *kept_in, "--"))

    def _list_checked_out(self, index: dict[str, Indexed]) -> list[str]:
        """Return the paths that moving to the new HEAD writes or removes. A tiny tree can list billions."""
        if self.history.head in (None, self.old_head):
            return []
        gone = {path for path in index if index[path].mode != GITLINK}
        written = []
        total = 0
        with stream_output(self.git, "ls-tree", "-r", "-l", "-z", self.history.head or "") as listing:
            for entry in _split_entries(listing):
                details, _, name = entry.partition("\t")
                (mode, _, id, size) = details.split()
                path = encode_path(name)
                gone.discard(path)
                old = index.get(path)
                if old is None or (old[:2] != (mode, id) and not old.mode == mode == GITLINK):
                    written.append(path)
                    total += int(size) if size.isdigit() else 0
                if len(written) > MAX_CHECKED_OUT or (self.limit and total > self.limit):
                    detail = f"The commits check out over {len(written):,} files or {total:,} bytes."
                    raise TurnkeeperError.of("handoff_too_large", detail)
        return [*written, *gone]

    def _write(self, replaced: list[str], clearing: Clearing | None) -> None:
        git = self.git
        state = self.state
        # They are unchanged, but with no filter running, `read-tree` could take them for edited.
        for path in () if clearing else find_filters(git, [decode_path(path) for path in replaced]):
            remove_file(self.root, encode_path(path))
        # `read-tree` takes a file whose time has changed for an edited one.
        git.attempt("update-index", "-q", "--ignore-submodules", "--refresh")
        git.run("read-tree", "-m", "-u", self.before, self.after)
        # What is only meant to be added gets a new entry too.
        meant = [file.path for file in state.files if file.intent_to_add]
        cleared = (*(item.path for item in state.staged), *meant)
        write_index(git, [*(Staged(path, ABSENT, "0" * len(self.before)) for path in cleared), *state.staged])
        if clearing:
            _clear(clearing, clearing.read(decode_path(file.path) for file in state.files))
        _write_files(self.root, state.files, self.blobs, cleared=bool(clearing))
        if meant:
            literal = join_paths(f":(literal){decode_path(path)}" for path in meant)
            git.run("add", "-N", "--force", "--pathspec-from-file=-", "--pathspec-file-nul", input=literal)

    def _move_head(self) -> None:
        git = self.git
        history = self.history
        if history.head:
            git.run("update-ref", "-m", "turnkeeper: handoff", "--no-deref", self.ref or "HEAD", history.head)
        if self.ref:
            git.run("symbolic-ref", "-m", "turnkeeper: handoff", "HEAD", self.ref)
        own_branch = self.state.history and self.state.history.branch == history.branch
        if own_branch and history.upstream and not query_git(git, "rev-parse", "@{upstream}"):
            # It fails, harmlessly, where this clone has no such remote branch.
            git.attempt("branch", f"--set-upstream-to={decode_path(history.upstream)}")
        if history.merge_heads:
            (self.git_dir / "MERGE_HEAD").write_bytes(as_lines(history.merge_heads))
