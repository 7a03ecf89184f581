"""Starts a checkpoint folder from the user's index, so that the first checkpoint need not read every file.

It gets objects of its own, never an alternate: the user's `git gc` knows nothing of checkpoints.
"""

import contextlib
import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from turnkeeper.workspace.checkpoints.seeds import LINK
from turnkeeper.workspace.git import Git, Repository, join_paths, quote
from turnkeeper.workspace.objects import SUBMODULE

_CONFIG = """\
[core]
repositoryFormatVersion = 1
fsync = objects
fsyncMethod = batch
looseCompression = 1
bigFileThreshold = 32m
splitIndex = false
untrackedCache = false
protectNTFS = false
quotePath = false
"""
# What the user's file system can do.
_INHERITED = ("filemode", "symlinks", "ignorecase", "precomposeunicode", "trustctime", "checkstat")
# A checkpoint holds a file's own bytes.
_CONVERSIONS = ("text", "eol", "crlf", "filter", "ident", "working-tree-encoding")
_NO_CONVERSION = " ".join(f"!{attribute}" for attribute in _CONVERSIONS)


def copy_tracked(ours: Git, users: Git, repository: Repository) -> bool:
    """Make the git folder, with an index of the tracked files whose bytes the user's git has stored.

    Says whether that is all of them.
    """
    folder = ours.git_dir
    assert folder
    _lay_out(folder, repository, build_config(users))
    # The index first: all that it names is stored by then.
    copy_index(repository.git_dir, folder)
    theirs = repository.common_dir / "objects"
    linked = not (theirs / "info" / "alternates").exists() and share_objects(theirs, folder / "objects")
    borrowing = ours if linked else replace(ours, env={"GIT_ALTERNATE_OBJECT_DIRECTORIES": quote(theirs)})
    blobs = {}
    doubtful = set()
    for line in borrowing.paths("ls-files", "-z", "--stage", "-v"):
        summary, _, path = line.partition("\t")
        tag, mode, blobs[path], _ = summary.split()
        # Any tag but H is a conflict, or a file that git has been told not to look at.
        if tag != "H" or mode == SUBMODULE:
            doubtful.add(path)
    doubtful |= _find_converted(borrowing, users, {path: blobs[path] for path in blobs.keys() - doubtful})
    if doubtful:
        borrowing.run("update-index", "-z", "--force-remove", "--stdin", input=join_paths(doubtful))
    if not linked:
        needed = "".join(f"{blob}\n" for path, blob in blobs.items() if path not in doubtful)
        pack = str(folder / "objects" / "pack" / "pack")
        borrowing.run("pack-objects", "-q", "--window=0", "--non-empty", pack, input=needed.encode())
    return not doubtful


def copy_index(source: Path, target: Path) -> None:
    """Copy the index to another git folder.

    Its time is kept, since git trusts only older files to be clean.
    """
    for file in (source / "index", *source.glob("sharedindex.*")):
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(file, target)


def share_objects(source: Path, target: Path, place: Callable[[str, str], object] = os.link) -> bool:
    """Hard-link one object folder into another, as a local clone does. False if that cannot be done."""
    try:
        # Packs come last, since that is where a `git gc` at work moves objects to.
        for name in (*(name for name in os.listdir(source) if len(name) == 2), "pack"):
            (target / name).mkdir(exist_ok=True)
            for file in os.listdir(source / name):
                if file.endswith((".pack", ".idx")) if name == "pack" else file.isalnum():
                    with contextlib.suppress(FileExistsError):
                        place(f"{source}/{name}/{file}", f"{target}/{name}/{file}")
    except OSError:
        return False
    return True


def _lay_out(folder: Path, repository: Repository, config: bytes) -> None:
    for name in ("objects/pack", "refs", "info"):
        (folder / name).mkdir(parents=True)
    (folder / "HEAD").write_text("ref: refs/heads/none\n")
    (folder / "info" / "attributes").write_text(f"* {_NO_CONVERSION}\n")
    # Git does not look here. A folder that starts from this one as a seed links to it from `objects/`.
    (folder / "info" / "alternates").write_text(f"../{LINK}/objects\n")
    (folder / "info" / "exclude").symlink_to(repository.common_dir / "info" / "exclude")
    (folder / "config").write_bytes(config)


def build_config(users: Git) -> bytes:
    """Return our git folder's config, with what it takes from the user's."""
    config = users.config
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
    settings = {name: config[f"core.{name}"] for name in _INHERITED if f"core.{name}" in config}
    settings["excludesFile"] = os.path.expanduser(config.get("core.excludesfile", usual))
    lines = "".join(f"{name} = {quote(value)}\n" for name, value in settings.items())
    hashing = f"[extensions]\nobjectFormat = {config.get('extensions.objectformat', 'sha1')}\n"
    return os.fsencode(_CONFIG + lines + hashing)


def _find_converted(ours: Git, users: Git, blobs: dict[str, str]) -> set[str]:
    """Return files that git stored in another form, as it does for CRLF and LFS.

    Sizes tell, but for a filter.
    """
    suspects = list(blobs)
    if users.config.get("core.autocrlf", "false") == "false":
        with_attributes = users.paths("ls-files", "-z", "--", ".", f":(exclude,attr:{_NO_CONVERSION})")
        suspects = [path for path in with_attributes if path in blobs]
    if not suspects:
        return set()
    asked = "".join(f"{blobs[path]}\n" for path in suspects).encode()
    sizes = ours.text("cat-file", "--buffer", "--batch-check=%(objectsize)", input=asked).split("\n")
    pairs = zip(suspects, sizes, strict=True)
    resized = {path for path, size in pairs if size != str(_size(f"{ours.folder}/{path}"))}
    return resized | (blobs.keys() & list_filtered(users))


def list_filtered(git: Git) -> list[str]:
    """Return the tracked paths that have a filter."""
    return git.paths("ls-files", "-z", "--", ".", ":(exclude,attr:!filter)")


def _size(path: str) -> int | None:
    try:
        return os.lstat(path).st_size
    except OSError:
        return None
