"""Answers a few questions about a session with no model. It only reads, and only in the workspace."""

import codecs
import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.codex.launch import user_codex
from turnkeeper.codex.private_paths import private_paths
from turnkeeper.codex.skills import choose_skills
from turnkeeper.settings import Settings

USAGE = "/pwd, /ls [FOLDER], /cat FILE, /skills and /context"
MAX_FILE_BYTES = 64 << 10
MAX_ENTRIES = 500
# Past this many, a folder is not read to its end even to sort it.
MAX_SCANNED = 100_000

_COMMAND = re.compile(r"/(pwd|skills|context)|/(ls|cat)(?:[ \t]+([^\n\0]{1,4096}))?")


def parse(message: str) -> tuple[str, str] | None:
    """The command and its path."""
    found = _COMMAND.fullmatch(message.strip())
    return (found[1] or found[2], (found[3] or "").strip()) if found else None


def _failed(detail: str) -> TurnkeeperError:
    return TurnkeeperError.of("inspect_failed", detail)


class Inspector:
    def __init__(self, workspace: Path, options: Options, settings: Settings) -> None:
        self._workspace, self._options = workspace, options
        self._user = user_codex(options)
        hidden = (Path(path).resolve() for path in settings.hidden)
        private = (settings.home, *hidden, *private_paths(self._user, needed=(workspace,)))
        # A workspace such as the home folder holds what the sandbox hides.
        self._hidden = [path for path in private if not workspace.is_relative_to(path)]

    def skills(self) -> str:
        skills = choose_skills(self._options.skills, self._user.home)
        lines = [f"{name} (the session's)" for name in skills.inline]
        lines += [f"{name} (the user's)" for name in skills.linked]
        for folder in (".agents/skills", ".codex/skills"):
            found = islice((self._workspace / folder).glob("*/SKILL.md"), MAX_ENTRIES)
            inside = (path for path in found if path.resolve().is_relative_to(self._workspace))
            lines += sorted(f"{_shown(path.parent.name)} (the workspace's)" for path in inside)
        return "\n".join(lines) or "No skills."

    def ls(self, name: str) -> str:
        with self._opened(name or ".") as descriptor:
            if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
                raise _failed(f"{name} is not a folder.")
            with os.scandir(descriptor) as entries:
                names = sorted(map(_listed, islice(entries, MAX_SCANNED)))
        more = f"{'over ' * (len(names) == MAX_SCANNED)}{len(names) - MAX_ENTRIES:,}"
        return "\n".join(names[:MAX_ENTRIES] + [f"[cut: {more} more entries]"] * (len(names) > MAX_ENTRIES))

    def cat(self, name: str) -> tuple[str, int]:
        """The start of a file, and how many bytes of it are left."""
        if not name:
            raise _failed("/cat needs a file.")
        with self._opened(name) as descriptor:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise _failed(f"{name} is not a regular file.")
            data = os.read(descriptor, MAX_FILE_BYTES)
        left = max(status.st_size - len(data), 0)
        try:
            return codecs.getincrementaldecoder("utf-8-sig")().decode(data, final=not left), left
        except UnicodeDecodeError as error:
            raise _failed(f"{name} is not UTF-8 text.") from error

    @contextmanager
    def _opened(self, name: str) -> Iterator[int]:
        path = Path(os.path.realpath(self._workspace / name))
        if not path.is_relative_to(self._workspace) or any(map(path.is_relative_to, self._hidden)):
            raise TurnkeeperError.of("outside_workspace", f"{name} is outside the workspace, or private.")
        with ExitStack() as opened:
            descriptor = None
            try:
                # Step by step and through no link: a running command could plant one since the check.
                for part in (str(self._workspace), *path.relative_to(self._workspace).parts):
                    descriptor = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
                    opened.callback(os.close, descriptor)
                assert descriptor is not None
                yield descriptor
            except OSError as error:
                raise _failed(f"{name}: {error.strerror}.") from error


def _shown(name: str) -> str:
    """One line for each name, whatever bytes it has."""
    return name if name.isprintable() else ascii(name)


def _listed(entry: os.DirEntry[str]) -> str:
    return _shown(entry.name) + ("@" if entry.is_symlink() else "/" if entry.is_dir() else "")
