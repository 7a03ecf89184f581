"""Finds the rollouts that make up a Codex thread. They are only ever read."""

import codecs
import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from turnkeeper.api.errors import UNREADABLE, TurnkeeperError
from turnkeeper.api.events import format_timestamp
from turnkeeper.replay.files import open_source, read_lines
from turnkeeper.replay.formats.rollout import SessionMeta, parse_session_meta
from turnkeeper.replay.times import parse_time

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
THREAD_ID = re.compile(_UUID, re.IGNORECASE)
# After a revert, a thread goes on in a new file, which has an id of its own.
_NAME = re.compile(
    rf"rollout-(?P<day>\d{{4}}-\d\d-\d\d)T\d\d-\d\d-\d\d-(?P<thread>{_UUID})(?:_(?P<file>{_UUID}))?\.jsonl"
)
# How far to look for the first record, past blank lines and a log's.
_PREAMBLE = 100


@dataclass(frozen=True)
class RolloutFile:
    path: Path
    meta: SessionMeta
    # For an ancestor, how many of its bytes the thread builds on.
    length: int | None = None

    @property
    def name(self) -> str:
        """Where Codex would look for it under `sessions/`, whatever it is called now."""
        named = _NAME.match(self.path.name)
        if named and named["thread"] == self.meta.id:
            return f"{named['day'].replace('-', '/')}/{named[0]}"
        began = format_timestamp(self.began)[:19].replace(":", "-")
        return f"{began[:10].replace('-', '/')}/rollout-{began}-{self.meta.id}.jsonl"

    @property
    def began(self) -> float:
        return parse_time(self.meta.timestamp) or self.path.stat().st_mtime

    def lines(self) -> Iterator[bytes]:
        with open_source(self.path) as file:
            yield from read_lines(file)


def read_rollout(path: Path) -> RolloutFile:
    if not path.is_file():
        raise TurnkeeperError.of("invalid_request", f"{path} is not a file.")
    with open_source(path) as file:
        for line in islice(read_lines(file), _PREAMBLE):
            with contextlib.suppress(*UNREADABLE):
                meta = parse_session_meta(line.removeprefix(codecs.BOM_UTF8))
                if meta and THREAD_ID.fullmatch(meta.id):
                    return RolloutFile(path, meta)
    raise TurnkeeperError.of(
        "format_unknown",
        f"{path} does not begin as a Codex rollout does, with its thread's id.",
        hint="Only a rollout can be continued. Import the thread by its id; `replay` reads other records.",
    )


def read_valid_rollouts(paths: Iterable[Path]) -> Iterator[RolloutFile]:
    for path in paths:
        with contextlib.suppress(TurnkeeperError):
            yield read_rollout(path)


class RolloutIndex:
    """The rollouts in some folders."""

    def __init__(self, *trees: Path, beside: Path | None = None) -> None:
        self._trees = trees
        self._beside = beside

    @classmethod
    def of(cls, codex_home: Path, file: Path | None = None) -> "RolloutIndex":
        """Index a Codex home, and the surroundings of `file`.

        A file's relatives may lie beside it, or in the `sessions/YYYY/MM/DD` tree that it is in.
        """
        trees = [codex_home / "sessions", codex_home / "archived_sessions"]
        if file and re.search(r"/\d{4}/\d\d/\d\d\Z", str(file.parent)):
            trees.insert(0, file.parents[3])
        return cls(*dict.fromkeys(trees), beside=file.parent if file else None)

    def thread(self, thread_id: str) -> RolloutFile:
        paths = [path for path, name in self._names.items() if name["thread"] == thread_id.lower()]
        if not paths:
            raise self._missing(f"no thread {thread_id}")
        return read_rollout(max(paths, key=lambda path: (path.name.partition(".")[0], _read_mtime(path))))

    def last_in(self, folder: Path) -> RolloutFile:
        for rollout in read_valid_rollouts(sorted(self._names, key=_read_mtime, reverse=True)):
            cwd = rollout.meta.cwd
            if cwd and not rollout.meta.is_subagent and os.path.realpath(cwd) == os.path.realpath(folder):
                return self.thread(rollout.meta.id)
        raise self._missing(f"no thread that worked in {folder}")

    def lineage(self, rollout: RolloutFile) -> list[RolloutFile]:
        """Return a rollout's ancestors and itself.

        Oldest first. A fork's rollout holds only its own turns, and names the file that has the rest.
        """
        chain = [rollout]
        while base := chain[-1].meta.history_base:
            named = (
                p for p, name in self._names.items() if (name["file"] or name["thread"]) == base.thread_id
            )
            path = next(named, None)
            if path is None or any(path == known.path for known in chain):
                raise TurnkeeperError.of(
                    "thread_not_found",
                    f"The thread goes on from {base.thread_id}, whose rollout is missing.",
                    hint=f"Put that rollout in {rollout.path.parent}, under the name that Codex gave it.",
                )
            chain.append(RolloutFile(path, read_rollout(path).meta, base.end_byte_offset))
        return chain[::-1]

    def subagents(self, lineage: list[RolloutFile]) -> Iterator[RolloutFile]:
        """Yield the rollouts of sub-agents at any depth, since the thread may call on them again."""
        family = {rollout.meta.id for rollout in lineage}
        # Names have local times, and ids are in the order of true time.
        later = [path for path, name in self._names.items() if name["thread"] > min(family)]
        for rollout in read_valid_rollouts(sorted(later, key=lambda path: self._names[path]["thread"])):
            if rollout.meta.is_subagent and str(rollout.meta.parent) in family:
                family.add(rollout.meta.id)
                yield rollout

    @cached_property
    def _names(self) -> dict[Path, re.Match[str]]:
        paths = list(self._beside.glob("rollout-*")) if self._beside else []
        paths += (path for tree in self._trees for path in tree.rglob("rollout-*"))
        whole = (path for path in paths if path.suffix in (".jsonl", ".zst", ".gz"))
        return {path: name for path in whole if (name := _NAME.match(path.name))}

    def _missing(self, what: str) -> TurnkeeperError:
        return TurnkeeperError.of("thread_not_found", f"{self._trees[0]} has {what}.")


def _read_mtime(path: Path) -> float:
    with contextlib.suppress(OSError):
        return path.stat().st_mtime
    return 0
