"""Reads, places and changes a session's rollouts, the files from which its agent resumes a thread.

Another agent keeps its own in `CONVERSATION`, inside the sandbox, where commands can put a link or a FIFO.
"""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from turnkeeper.api.errors import UNREADABLE
from turnkeeper.api.events import format_timestamp
from turnkeeper.api.sessions import Usage
from turnkeeper.files import replacing, sync
from turnkeeper.nofollow import open_file, open_parent
from turnkeeper.redaction import MIN_SECRET_LENGTH, REDACTED, Redactor

# Relative to Codex's `sessions/`, such as 2027/01/04/rollout-TIME-THREAD.jsonl.
_CODEXS_NAME = r"(?:[\w-]{1,64}/){0,4}[\w-]{1,200}\.jsonl"
CONVERSATION = "conversation"
# Only a file's name has a dot, so none can be another's folder.
_OTHERS_NAME = rf"{CONVERSATION}/(?:[\w-]{{1,64}}/){{0,4}}[\w-][\w.-]{{0,199}}\.\w{{1,16}}"
ROLLOUT_NAME = re.compile(f"{_CODEXS_NAME}|{_OTHERS_NAME}", re.ASCII)
# A file that is not made of JSON lines is redacted in one piece.
MAX_TEXT_BYTES = 64 << 20
# As far as git looks for a NUL.
_SNIFFED_BYTES = 8000

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_SHORT_MARK = b"[hidden]".ljust(MIN_SECRET_LENGTH)


P = TypeVar("P")


class Envelope(Struct, kw_only=True):
    """What a rollout's line has beside its payload."""

    type: str = ""
    timestamp: Any = None
    ordinal: int | None = None


class Line(Envelope, Generic[P]):
    payload: P


def make_line_decoder(kind: type[Line[P]]) -> Callable[[bytes], Line[P] | None]:
    """Make a decoder that gives None for a line that is torn, or has another kind of payload."""
    decoder = msgspec.json.Decoder(kind)

    def decode(line: bytes) -> Line[P] | None:
        try:
            return decoder.decode(line)
        except UNREADABLE:
            return None

    return decode


def is_written_since(status: os.stat_result, moment: float) -> bool:
    # File times are coarser than the clock.
    return status.st_mtime > moment - 2


def scan_files(folder: Path) -> dict[str, os.stat_result]:
    """Return the regular files beneath a folder, by name. Links are not followed."""
    found = {}
    for parent, _, names, descriptor in os.fwalk(folder) if folder.exists() else ():
        for name in names:
            with contextlib.suppress(OSError):
                status = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
                if stat.S_ISREG(status.st_mode):
                    found[Path(parent, name).relative_to(folder).as_posix()] = status
    return found


def list_rollout_names(folder: Path) -> list[str]:
    """List a session's rollouts, with its ancestors' and sub-agents'.

    Another agent's binary files are left out, since a secret in one cannot surely be found.
    """
    return sorted(
        name
        for name, status in scan_files(folder).items()
        if ROLLOUT_NAME.fullmatch(name)
        and (name.endswith(".jsonl") or (status.st_size <= MAX_TEXT_BYTES and _is_text(folder, name)))
    )


def _is_text(folder: Path, name: str) -> bool:
    with contextlib.suppress(OSError), open_rollout(folder, name) as file:
        return b"\0" not in file.read(_SNIFFED_BYTES)
    return False


def includes_thread(names: Iterable[str], thread_id: str) -> bool:
    """Tell whether these rollouts can hold a thread. Only Codex is sure to name a file for it."""
    return any(thread_id in name or name.startswith(f"{CONVERSATION}/") for name in names)


def open_rollout(folder: Path, name: str) -> IO[bytes]:
    """Open a file for reading, following no link."""
    with open_parent(folder, name) as (parent, last):
        return open_file(last, parent)


def copy_rollouts(source: Path, target: Path) -> None:
    """Copy the regular files, with their times, to a new session's folder."""
    for name, status in scan_files(source).items():
        path = target / name
        for parent in (target.parent, target, path.parent):
            parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open_rollout(source, name) as original, replacing(path, durable=False) as copy:
            shutil.copyfileobj(original, copy)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def find_rollouts(folder: Path, thread_id: str) -> Iterator[Path]:
    return folder.rglob(f"rollout-*-{thread_id}.jsonl")


def is_torn(rollout: Path) -> bool:
    """Return whether its last line is cut short."""
    with rollout.open("rb") as file:
        file.seek(max(rollout.stat().st_size - 1, 0))
        return file.read(1) != b"\n"


def redact_rollout(name: str, rollout: IO[bytes], redactor: Redactor) -> Iterator[bytes]:
    """Yield the rest of a file in pieces, redacted to its old length."""
    if name.endswith(".jsonl"):
        yield from redact_lines(rollout, redactor)
    else:
        yield redactor.mask(rollout.read(MAX_TEXT_BYTES))


def redact_lines(rollout: IO[bytes], redactor: Redactor) -> Iterator[bytes]:
    """Yield lines redacted to their old lengths: a fork names its place in its parent by a byte offset.

    A last line that is cut short is left out: it could end inside a secret.
    """
    for line in rollout:
        if not line.endswith(b"\n"):
            return
        if redactor.finds(line):
            room = len(line) - 1
            redacted = redactor.line(line[:-1])
            if len(redacted) > room:
                redacted = redacted.replace(REDACTED.encode(), _SHORT_MARK)
            line = redacted.ljust(room) + b"\n"
        yield line


def _remove_plugins(line: bytes) -> bytes:
    """Blank the plugin folders that a line names.

    A thread can name folders of plugins, and a plugin can name commands. No resume can override them.
    """
    try:
        fields = _decode_fields(line)
        payload = _decode_fields(fields.get("payload", b"{}"))
    except UNREADABLE:
        return line
    if payload.pop("selected_capability_roots", None) is None:
        return line
    return msgspec.json.encode({**fields, "payload": payload}).ljust(len(line) - 1) + b"\n"


def place_rollout(folder: Path, name: str, content: IO[bytes]) -> None:
    """Write a rollout from elsewhere, durably, where a Codex whose `sessions/` is `folder` will find it."""
    if not ROLLOUT_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not the name of a rollout")
    path = folder / name
    for parent in (folder.parent, folder, path.parent):
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines(map(_remove_plugins, content))
    for written in (path, *(parent for parent in path.parents if parent.is_relative_to(folder.parent))):
        sync(written)


_USAGE_MARK = b'"type":"token_usage_record"'
_COUNT_MARK = b'"type":"token_count"'
_COMPACTED_MARK = b'"type":"compacted"'


class _Payload(Struct):
    source: Any = None
    usage: Usage = Usage()


_decode_line = make_line_decoder(Line[_Payload])


class UnreportedUsageReader:
    """Reads the tokens that Codex reports in no frame: a reviewer's, and those of a remote compaction."""

    def __init__(self, rollouts: Path, started_at: float) -> None:
        self._rollouts = rollouts
        self._started_at = started_at
        self._offsets: dict[str, int] = {}
        self._unreported: dict[str, Usage] = {}
        self._spent = Usage()

    def spent(self) -> Usage:
        """Return the usage so far. It blocks, and reads each line once."""
        for name in list_rollout_names(self._rollouts):
            path = self._rollouts / name
            if is_written_since(path.stat(), self._started_at):
                with path.open("rb") as rollout:
                    self._spent = sum(self._read_new_calls(name, rollout), self._spent)
        return self._spent

    def _read_new_calls(self, name: str, rollout: IO[bytes]) -> Iterator[Usage]:
        first = _decode_line(rollout.readline())
        is_reviewer = first is not None and first.payload.source == {"subagent": "review"}
        rollout.seek(self._offsets.setdefault(name, 0))
        while (line := rollout.readline()).endswith(b"\n"):
            self._offsets[name] += len(line)
            # A call that Codex reports is followed by a count, before any compaction.
            if _COMPACTED_MARK in line:
                yield self._unreported.pop(name, Usage())
            elif _COUNT_MARK in line:
                self._unreported.pop(name, None)
            elif _USAGE_MARK in line and (record := _decode_line(line)):
                if str(record.timestamp or "") < format_timestamp(self._started_at):
                    continue
                if is_reviewer:
                    yield record.payload.usage
                else:
                    self._unreported[name] = record.payload.usage


def set_thread_tools(rollouts: Path, thread_id: str, tools: list[dict[str, Any]]) -> None:
    """Change the tools of a thread that no Codex has open.

    Codex takes `dynamicTools` only in `thread/start`, and a resume or a fork reads them from the rollout's
    first line. An ancestor's rollout is left alone: its fork holds an offset.
    """
    for path in find_rollouts(rollouts, thread_id):
        with path.open("rb") as old:
            try:
                head = msgspec.json.decode(old.readline(), type=dict[str, Any])
            except msgspec.DecodeError:
                # Codex will say what is wrong with it.
                continue
            meta = head.get("payload")
            if not isinstance(meta, dict) or (meta.get("dynamic_tools") or []) == tools:
                continue
            meta["dynamic_tools"] = tools
            draft = path.with_name(f".{path.stem}.draft")
            with draft.open("wb") as new:
                new.write(msgspec.json.encode(head) + b"\n")
                shutil.copyfileobj(old, new)
        sync(draft)
        os.replace(draft, path)
