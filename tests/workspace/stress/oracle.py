"""Says what is on disk and what can still be had, from files and git alone. It imports no product code."""

import hashlib
import json
import os
import re
import stat
import tempfile
from pathlib import Path
from typing import NamedTuple

from workspace.stress.edits import git

LINK = 0o120000
_GIT_MODES = {b"100644": 0o644, b"100755": 0o755, b"120000": LINK}
_RAW_CHANGE = re.compile(rb":\d+ (\d+) \w+ (\w+) \w+\0([^\0]*)\0")


class Version(NamedTuple):
    content: bytes
    # Its permissions, or LINK.
    mode: int

    def __repr__(self):
        return f"<{self.mode:o}, {len(self.content)} bytes, {b' '.join(unique_lines(self.content)).decode()}>"


def unique_lines(content):
    return re.findall(rb"@\d{6}", content)


def read_files(root):
    """Return the version at each path outside git's folders, or None if the folder has gone."""
    if not root.exists():
        return None
    found = {}
    for parent, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (f"{parent}/{name}" for name in (*files, *folders) if name != ".git"):
            mode = os.lstat(path).st_mode
            name = path.removeprefix(f"{root}/")
            if stat.S_ISLNK(mode):
                found[name] = Version(os.fsencode(os.readlink(path)), LINK)
            elif stat.S_ISREG(mode):
                found[name] = Version(Path(path).read_bytes(), mode & 0o777)
    return found


def differences(before, after):
    return {path for path, _ in (before or {}).items() ^ (after or {}).items()}


def is_regenerable(path):
    return path.startswith("node_modules/")


def is_named(path, names):
    """Whether a command's answer names the path, or a folder around it."""
    shown = os.fsencode(path).decode(errors="backslashreplace")
    return any(f"{shown}/".startswith(f"{name.rstrip('/')}/") for name in names)


def read_refs(repository):
    lines = git(repository, "for-each-ref", "--format=%(refname) %(objectname)").decode().splitlines()
    return dict(line.split() for line in lines)


def is_users(ref):
    return ref.startswith(("refs/heads/", "refs/tags/", "refs/remotes/")) and "/turnkeeper" not in ref


def read_git_state(checkout):
    """Return all that is the user's in a git folder."""
    names = ("HEAD", "index", "MERGE_HEAD", "logs/refs/stash", "config", "../sub/.git")
    files = {name: file.read_bytes() for name in names if (file := checkout / ".git" / name).is_file()}
    return files | {ref: commit for ref, commit in read_refs(checkout).items() if is_users(ref)}


def read_tips(repository):
    """Return the commits that refs, stashes and the HEAD of any of its worktrees name."""
    tips = git(repository, "rev-list", "--no-walk", "--all")
    return set((tips + git(repository, "stash", "list", "--format=%H")).decode().split())


def read_staged(root):
    """Return the content that is staged and not committed, by path."""
    changes = _RAW_CHANGE.findall(git(root, "diff", "--cached", "--raw", "--no-renames", "--no-abbrev", "-z"))
    blobs = {os.fsdecode(path): blob for mode, blob, path in changes if mode in _GIT_MODES}
    return {path: git(root, "cat-file", "blob", blob) for path, blob in blobs.items()}


def read_committed_lines(repositories):
    logs = (git(folder, "log", "-p", "-m", "--text", *read_tips(folder)) for folder in repositories)
    return {line for log in logs for line in unique_lines(log)}


def read_trash(data):
    """Return each entry's record, by id, in the format that the manual gives."""
    return {
        file.parent.name: json.loads(file.read_bytes()) for file in sorted(data.glob("trash/*/record.json"))
    }


def read_kept(data, entries):
    """Return the versions in those entries of the trash."""
    return {
        Version(
            (data / "trash" / entry / "blobs" / file["entry"][1]).read_bytes(),
            LINK if file["entry"][0] == "120000" else file["permissions"],
        )
        for entry, record in entries.items()
        for file in record["files"]
    }


def find_lost(versions, data, repositories):
    """Return the `(path, version)` pairs that neither the trash nor a commit of the user's has."""
    kept = read_kept(data, read_trash(data)) if versions else set()
    missing = [(path, version) for path, version in versions if version not in kept]
    committed = set()
    for repository in repositories if missing else ():
        if refs := list(filter(is_users, read_refs(repository))):
            log = git(
                repository, "log", "--format=", "--raw", "--no-abbrev", "--no-renames", "-m", "-z", *refs
            )
            committed |= {(blob.decode(), _GIT_MODES.get(mode)) for mode, blob, _ in _RAW_CHANGE.findall(log)}
    return [
        (path, version) for path, version in missing if committed.isdisjoint(_as_committed(path, version))
    ]


def _as_committed(path, version):
    yield _blob_id(version.content), version.mode
    if path.endswith(".crlf"):
        yield _blob_id(version.content.replace(b"\r\n", b"\n")), version.mode


def _blob_id(content):
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


def find_lost_commits(tips, data, entries, repositories):
    """Return the tips that no repository leads to, and that those entries' bundles do not give back."""
    for repository in repositories:
        tips = tips and tips - set(git(repository, "rev-list", *read_tips(repository)).decode().split())
    if not tips:
        return tips
    with tempfile.TemporaryDirectory() as scratch:
        git(scratch, "init", "-q", "--bare", "--template=")
        for number, repository in enumerate(repositories):
            git(scratch, "fetch", "-q", "--no-tags", repository, f"refs/*:refs/{number}/*")
        for entry, record in entries.items():
            for file in record["files"]:
                if file["path"] == ".turnkeeper/commits.bundle":
                    git(scratch, "bundle", "unbundle", data / "trash" / entry / "blobs" / file["entry"][1])
        return {tip for tip in tips if not git(scratch, "rev-list", "--objects", tip, check=False)}
