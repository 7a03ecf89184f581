"""Reads the state of a work tree. Nothing is written to it, its index or its git folder."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.handoff import LeftOut
from turnkeeper.workspace.git import Git, Repository
from turnkeeper.workspace.snapshot.blobs import Blobs
from turnkeeper.workspace.snapshot.disk import lstat_at, read_file
from turnkeeper.workspace.snapshot.objects import as_lines, stream_output
from turnkeeper.workspace.snapshot.state import (
    ABSENT,
    GITLINK,
    History,
    Staged,
    TreeState,
    WorkFile,
    encode_path,
)
from turnkeeper.workspace.snapshot.status import (
    IGNORED,
    Entry,
    query_git,
    read_current_branch,
    read_index,
    read_status,
    resolve_commit,
)

# Reasons for leaving a path out.
IGNORED_FILES = "ignored"
NESTED_REPOSITORY = "a repository of its own"
SUBMODULE_CONTENTS = "a submodule's contents"
UNWATCHED_CHANGES = "any change to it, which git is told not to look for"

# Their plans can hold commands, so they never travel.
_UNFINISHED = {
    "rebase-merge": "an unfinished rebase",
    "rebase-apply": "an unfinished rebase or am",
    "CHERRY_PICK_HEAD": "an unfinished cherry-pick",
    "REVERT_HEAD": "an unfinished revert",
    "BISECT_LOG": "an unfinished bisect",
}


@dataclass
class Capture:
    # The top of the work tree, which paths are relative to.
    root: Path
    state: TreeState
    changes: list[Entry]
    left_out: list[LeftOut]
    repository: Repository | None = None
    # The commits in the new pack, newest first, and the path of each object in it that has one.
    commits: list[str] = field(default_factory=list)
    objects: dict[str, str] = field(default_factory=dict)


def find_repository(folder: Path) -> Repository | None:
    """Return the folder's repository. None also for a folder that the repository around it ignores."""
    repository = Repository.find(folder)
    if repository is None or folder == repository.root:
        return repository
    return None if Git(folder).attempt("check-ignore", "--quiet", ".").returncode == 0 else repository


def capture(
    folder: Path,
    blobs: Blobs,
    *,
    known: Sequence[str] | None = None,
    after: TreeState | None = None,
    exclude: Callable[[Path, str], bool] = lambda root, path: False,
    limit: int | None = None,
    steady: bool = True,
) -> Capture:
    """Capture the whole repository that `folder` is in, or else the folder. Contents go into `blobs`.

    `known` are the commits that the other side has; by default, all that were pushed. With
    `after`, an earlier state whose blobs it has, only the commits made since are packed. Unless
    `steady`, a file that is being written is taken as it is, and one that cannot be read is left out.
    """
    repository = find_repository(folder)
    if repository is None:
        # A git folder of our own lets `.gitignore` count here too.
        with tempfile.TemporaryDirectory() as scratch:
            Git(Path(scratch), ours=True).run("init", "--quiet", "--bare", "--template=")
            return _capture_files(Git(folder, Path(scratch), ours=True), blobs, exclude, limit, steady)
    git = repository.git()
    head = resolve_commit(git, "HEAD")
    found = _capture_files(git, blobs, exclude, limit, steady)
    found.repository = repository
    found.left_out += _find_unseen(repository)
    earlier = after.history if after else None
    if earlier:
        known = [
            commit for commit in (earlier.head, *earlier.bases) if commit and resolve_commit(git, commit)
        ]
    staged = [item for entry in found.changes for item in entry.staged]
    history = _pack_history(repository, found, staged, known, blobs)
    if steady and history.head != head:
        raise _workspace_changing("HEAD")
    if earlier:
        packs = list(dict.fromkeys(earlier.packs + history.packs))
        history = msgspec.structs.replace(history, bases=earlier.bases, packs=packs)
    subfolder = (
        "" if folder == repository.root else encode_path(folder.relative_to(repository.root).as_posix())
    )
    found.state = TreeState(history, staged, found.state.files, subfolder)
    return found


def _capture_files(
    git: Git, blobs: Blobs, exclude: Callable[[Path, str], bool], limit: int | None, steady: bool
) -> Capture:
    root = git.folder
    changes = []
    left_out = []
    for entry in read_status(git):
        if reason := "excluded" if exclude(root, entry.path) else _reason_to_leave(entry):
            left_out.append(LeftOut(entry.path, reason))
        else:
            changes.append(entry)
    # A path that is out of the index but still on disk is listed twice, as untracked last.
    entries = {entry.path: entry for entry in changes if not entry.submodule}
    _require_room({path: _signature(root, path)[0] for path in entries}, limit)
    files = []
    for path, entry in entries.items():
        try:
            files.append(_read_work_file(root, entry, blobs, steady))
        except (PermissionError, FileNotFoundError) as error:
            if steady:
                detail = f"{path} cannot be read: {error.strerror}."
                hint = "Make it readable, or exclude it."
                raise TurnkeeperError.of("workspace_invalid", detail, hint=hint) from error
            left_out.append(LeftOut(path, "unreadable"))
    return Capture(root, TreeState(None, [], files), changes, left_out)


def _reason_to_leave(entry: Entry) -> str | None:
    if entry.code == IGNORED:
        return IGNORED_FILES
    return NESTED_REPOSITORY if entry.path.endswith("/") else None


def _signature(root: Path, path: str) -> tuple[int, int]:
    with contextlib.suppress(PermissionError):
        if found := lstat_at(root, path):
            return found.st_size, found.st_mtime_ns
    return 0, 0


def _read_work_file(root: Path, entry: Entry, blobs: Blobs, steady: bool) -> WorkFile:
    before = _signature(root, entry.path)
    file = read_file(root, entry.path, blobs.add) if entry.present else WorkFile(entry.path)
    if steady and _signature(root, entry.path) != before:
        raise _workspace_changing(entry.path)
    return msgspec.structs.replace(file, intent_to_add=True) if entry.code == " A" else file


def _require_room(sizes: dict[str, int], limit: int | None) -> None:
    if limit is not None and (total := sum(sizes.values())) > limit:
        largest = ", ".join(sorted(sizes, key=sizes.__getitem__, reverse=True)[:3])
        detail = f"The changed files have {total:,} bytes; the limit is {limit:,}. The largest: {largest}."
        raise TurnkeeperError.of("handoff_too_large", detail)


def _workspace_changing(name: str) -> TurnkeeperError:
    return TurnkeeperError.of("workspace_changing", f"{name} changed while it was being read.")


def _find_unseen(repository: Repository) -> Iterator[LeftOut]:
    """Yield what stays behind without `git status` mentioning it."""
    git = repository.git()
    for path, indexed in read_index(git).items():
        if indexed.mode == GITLINK:
            yield LeftOut(path, SUBMODULE_CONTENTS)
        elif indexed.unwatched and lstat_at(repository.root, path):
            yield LeftOut(path, UNWATCHED_CHANGES)
    for name, what in _UNFINISHED.items():
        if (repository.git_dir / name).exists():
            yield LeftOut(f".git/{name}", what)
    if resolve_commit(git, "refs/stash"):
        yield LeftOut("refs/stash", "the stash")


def _read_listed_commits(path: Path) -> list[str]:
    return path.read_text().split() if path.exists() else []


def _pack_history(
    repository: Repository, found: Capture, staged: list[Staged], known: Sequence[str] | None, blobs: Blobs
) -> History:
    git = repository.git()
    head = resolve_commit(git, "HEAD")
    merge_heads = _read_listed_commits(repository.git_dir / "MERGE_HEAD")
    if known is None:
        known = git.text("for-each-ref", "--format=%(objectname)", "refs/remotes").split()
    # A shallow clone cannot give what lies behind its edge.
    edges = [f"^{commit}" for commit in (*known, *_read_listed_commits(repository.common_dir / "shallow"))]
    tips = [head, *merge_heads] if head else []
    walked = git.text("rev-list", "--boundary", "--stdin", input=as_lines([*tips, *edges])).split()
    found.commits = [commit for commit in walked if not commit.startswith("-")]
    bases = [tip for tip in tips if tip not in walked] + [commit[1:] for commit in walked if commit[0] == "-"]
    listing = git.run("rev-list", "--objects", "--stdin", input=as_lines([*tips, *edges]))
    for line in os.fsdecode(listing).split("\n")[:-1]:
        id, _, path = line.partition(" ")
        found.objects[id] = encode_path(path)
    in_head = {entry.object_in_head for entry in found.changes}
    for item in staged:
        if item.mode not in (ABSENT, GITLINK) and item.object not in in_head:
            found.objects.setdefault(item.object, item.path)
    packs = []
    if found.objects:
        wanted = listing + as_lines(id for id in {item.object for item in staged} if id in found.objects)
        with stream_output(
            git, "pack-objects", "-q", "--stdout", "--delta-base-offset", input=wanted
        ) as pack:
            packs.append(blobs.add(pack))
    return History(
        "sha256" if git.text("rev-parse", "--show-object-format") == "sha256" else "sha1",
        read_current_branch(git),
        query_git(git, "rev-parse", "--symbolic-full-name", "@{upstream}") or None,
        head,
        merge_heads,
        list(dict.fromkeys(bases)),
        packs,
    )
