"""Writes a git folder by hand, which takes a fraction of the time of `git init` and `git config`."""

import os
from collections.abc import Iterable
from pathlib import Path

from turnkeeper.workspace.git import quote
from turnkeeper.workspace.private_git.refs import STASH, Head

UNBORN = Head("refs/heads/none", None)


def write_git_dir(
    folder: Path,
    head: Head,
    refs: dict[str, str],
    alternates: Iterable[Path],
    settings: list[tuple[str, str]],
) -> None:
    for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    is_sha256 = len(head.commit or "") == 64
    format = [("core.repositoryformatversion", "1"), ("extensions.objectformat", "sha256")]
    files = {
        "config": format_config([*(format if is_sha256 else []), ("core.bare", "false"), *settings]),
        "objects/info/alternates": "".join(f"{path}\n" for path in alternates),
        "packed-refs": "".join(f"{id} {name}\n" for name, id in refs.items()),
        "HEAD": f"ref: {head.ref}\n" if head.ref else f"{head.commit}\n",
    }
    for name, content in files.items():
        (folder / name).write_bytes(os.fsencode(content))


def write_stashes(folder: Path, stashes: dict[str, str]) -> None:
    """Write the stash's ref and its log, given each stash's message, newest first."""
    if not stashes:
        return
    lines = (f"{id} {id} Turnkeeper <> 1 +0000\t{message}\n" for id, message in reversed(stashes.items()))
    (folder / "logs" / "refs").mkdir(parents=True)
    (folder / "logs" / STASH).write_bytes(os.fsencode("".join(lines)))
    (folder / STASH).write_text(f"{next(iter(stashes))}\n")


def format_config(settings: Iterable[tuple[str, str]]) -> str:
    lines = []
    for key, value in settings:
        section, _, rest = key.partition(".")
        subsection, dot, name = rest.rpartition(".")
        header = f"{section} {quote(subsection)}" if dot else section
        lines.append(f"[{header}]\n\t{name} = {quote(value)}\n")
    return "".join(lines)
