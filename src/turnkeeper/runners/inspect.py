"""Answers a few questions about a session with no model. It only reads, and only in the workspace."""

import asyncio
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
from turnkeeper.api.sessions import text_of
from turnkeeper.codex.launch import user_codex
from turnkeeper.codex.skills import choose_skills
from turnkeeper.formatting import name_agent
from turnkeeper.journal.decisions import TurnAccepted
from turnkeeper.runners.base import traits_of
from turnkeeper.runners.in_process import InProcessRunner, Result
from turnkeeper.runtime.digest import build_digest
from turnkeeper.runtime.workspace_access import plan_access
from turnkeeper.settings import Settings

USAGE = "/pwd, /ls [FOLDER], /cat FILE, /skills and /context"
MAX_FILE_BYTES = 64 << 10
MAX_ENTRIES = 500
# Past this many, a folder is not read to its end even to sort it.
MAX_SCANNED = 100_000

_COMMAND = re.compile(r"/(pwd|skills|context)|/(ls|cat)(?:[ \t]+([^\n\0]{1,4096}))?")


def parse(message: str) -> tuple[str, str] | None:
    """Return the command and its path, or None if the message is no command."""
    found = _COMMAND.fullmatch(message.strip())
    return (found[1] or found[2], (found[3] or "").strip()) if found else None


def _failed(detail: str) -> TurnkeeperError:
    return TurnkeeperError.of("inspect_failed", detail)


class Inspector:
    """Reads a workspace, apart from what the sandbox hides. Its methods block."""

    def __init__(self, session_id: str, workspace: Path, options: Options, settings: Settings) -> None:
        self._workspace = workspace
        self._options = options
        self._user = user_codex(options)
        self._may_read = plan_access(settings, session_id, workspace, options).may_read

    def skills(self) -> str:
        skills = choose_skills(self._options.skills, self._user.home)
        lines = [f"{name} (the session's)" for name in skills.inline]
        lines += [f"{name} (the user's)" for name in skills.linked]
        for folder in (".agents/skills", ".codex/skills"):
            found = islice((self._workspace / folder).glob("*/SKILL.md"), MAX_ENTRIES)
            inside = (path for path in found if path.resolve().is_relative_to(self._workspace))
            lines += sorted(f"{_format_name(path.parent.name)} (the workspace's)" for path in inside)
        return "\n".join(lines) or "No skills."

    def ls(self, name: str) -> str:
        with self._open(name or ".") as descriptor:
            if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
                raise _failed(f"{name} is not a folder.")
            with os.scandir(descriptor) as entries:
                names = sorted(map(_format_entry, islice(entries, MAX_SCANNED)))
        if (more := len(names) - MAX_ENTRIES) > 0:
            over = "over " if len(names) == MAX_SCANNED else ""
            names[MAX_ENTRIES:] = [f"[cut: {over}{more:,} more entries]"]
        return "\n".join(names)

    def cat(self, name: str) -> tuple[str, int]:
        """Return the start of a file, and how many bytes of it are left."""
        if not name:
            raise _failed("/cat needs a file.")
        with self._open(name) as descriptor:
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
    def _open(self, name: str) -> Iterator[int]:
        path = Path(os.path.realpath(self._workspace / name))
        if not path.is_relative_to(self._workspace) or not self._may_read(path):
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


def _format_name(name: str) -> str:
    """Return a name as one line, whatever bytes it has."""
    return name if name.isprintable() else ascii(name)


def _format_entry(entry: os.DirEntry[str]) -> str:
    return _format_name(entry.name) + ("@" if entry.is_symlink() else "/" if entry.is_dir() else "")


class InspectRunner(InProcessRunner):
    """Answers `/pwd`, `/ls`, `/cat`, `/skills` and `/context`."""

    traits = traits_of("inspect")

    async def _answer(self, accepted: TurnAccepted, result: Result) -> None:
        request = accepted.request
        result.text = await self._run_within_limits(request, self._run_command(text_of(request.input)))

    async def _run_command(self, message: str) -> str:
        writer = self._writer
        command, path = parse(message) or ("", "")
        if command == "pwd":
            return str(writer.workspace)
        if command == "context":
            return f"{self._describe_session()}\n\n{await build_digest(writer.events(), writer.options)}"
        inspector = await asyncio.to_thread(
            Inspector, writer.id, writer.workspace, writer.options, self._settings
        )
        if command == "skills":
            return await asyncio.to_thread(inspector.skills)
        if command == "ls":
            return await asyncio.to_thread(inspector.ls, path)
        start, left = await asyncio.to_thread(inspector.cat, path)
        return f"{self._drop_torn_secret(start)}\n[cut: {left:,} more bytes]" if left else start

    def _describe_session(self) -> str:
        writer = self._writer
        options = writer.options
        facts = {
            "Session": writer.id,
            "Workspace": writer.workspace,
            "Permissions": options.permissions + (", with the network" if options.network else ""),
            "Model": options.model or f"the one in {name_agent(options.agent)}'s config",
            "Thread": writer.state.thread_id or "none yet",
            "Actions": ", ".join(options.actions) or "none",
            "Tokens used": f"{writer.state.usage.total_tokens:,}",
        }
        return "\n".join(f"{name}: {value}" for name, value in facts.items())
