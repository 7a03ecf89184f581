"""A work tree's status and index, in encoded paths. Reading changes neither."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from turnkeeper.workspace.git import Git, join_paths, printable
from turnkeeper.workspace.snapshot.filters import find_untouched
from turnkeeper.workspace.snapshot.state import ABSENT, GITLINK, Staged, decode_path, encode_path

UNTRACKED = "??"
IGNORED = "!!"


class Entry(Struct, frozen=True):
    """A line of `git status`. A rename is a deletion and an addition; a folder ends in a slash."""

    path: str
    # As in `git status --short`.
    code: str
    # Whether a file or a link lies there.
    present: bool = True
    submodule: bool = False
    staged: tuple[Staged, ...] = ()
    object_in_head: str | None = None
    # The index's blob, if git says that the file's content differs from it and its mode does not.
    differs_from: str | None = None

    @property
    def tracked(self) -> bool:
        return self.code not in (UNTRACKED, IGNORED)


class Indexed(NamedTuple):
    mode: str
    object: str
    # It is assume-unchanged or skip-worktree, so `git status` would not show a change to it.
    unwatched: bool


def read_status(git: Git) -> list[Entry]:
    """Return git's status, less the filtered files that it calls modified only because no filter runs."""
    flags = ("--porcelain=v2", "-z", "--no-renames", "--untracked-files=all", "--ignored=matching")
    entries = [_parse_entry(line) for line in git.paths("status", *flags) if not line.startswith("#")]
    modified = {decode_path(entry.path): entry.differs_from for entry in entries if entry.differs_from}
    untouched = set(map(encode_path, find_untouched(git, modified)))
    return [
        replace(entry, code=f"{entry.code[0]} ", differs_from=None) if entry.path in untouched else entry
        for entry in entries
        if entry.staged or entry.path not in untouched
    ]


def _parse_entry(line: str) -> Entry:
    if line[0] in "?!":
        return Entry(encode_path(line[2:]), line[0] * 2)
    fields: list[Any] = line.split(" ", 8 if line[0] == "1" else 10)
    code = fields[1].replace(".", " ")
    path = encode_path(fields[-1])
    staged: tuple[Staged, ...]
    differs_from = None
    if line[0] == "1":
        _, index_mode, work_mode, in_head, in_index = fields[3:8]
        staged = () if code[0] == " " else (Staged(path, index_mode, in_index),)
        if code[1] == "M" and index_mode == work_mode and work_mode.startswith("100"):
            differs_from = in_index
    else:
        work_mode = fields[6]
        in_head = None
        sides: Any = enumerate(zip(fields[3:6], fields[7:10], strict=True), 1)
        staged = tuple(Staged(path, mode, id, stage) for stage, (mode, id) in sides if mode != ABSENT)
    present = work_mode not in (ABSENT, GITLINK)
    return Entry(path, code, present, work_mode == GITLINK, staged, in_head, differs_from)


def read_index(git: Git) -> dict[str, Indexed]:
    index = {}
    for line in git.paths("ls-files", "-z", "--stage", "-v"):
        details, _, path = line.partition("\t")
        tag, mode, id, _ = details.split(" ")
        index[encode_path(path)] = Indexed(mode, id, tag == "S" or tag.islower())
    return index


def write_index(git: Git, entries: Iterable[Staged]) -> None:
    """Write entries to the index, in order. An absent entry clears every stage of its path."""
    lines = (f"{item.mode} {item.object} {item.stage}\t{decode_path(item.path)}" for item in entries)
    git.run("update-index", "-z", "--index-info", input=join_paths(lines))


def query_git(git: Git, *arguments: str) -> str | None:
    """Return git's answer to a question, or None if it says no."""
    done = git.attempt(*arguments)
    return None if done.returncode else encode_path(done.stdout.decode(errors="surrogateescape").strip())


def resolve_commit(git: Git, name: str) -> str | None:
    return query_git(git, "rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")


def read_identity(git: Git) -> str | None:
    """Return the user of git's config as `NAME <EMAIL>`, if it has one."""
    name, email = (git.config.get(f"user.{key}", "").strip() for key in ("name", "email"))
    return printable(f"{name} <{email}>") if name and email else None


def read_current_branch(git: Git) -> str | None:
    ref = query_git(git, "symbolic-ref", "--quiet", "HEAD")
    return ref and ref.removeprefix("refs/heads/")
