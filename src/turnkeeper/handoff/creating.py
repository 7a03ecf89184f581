"""Puts a handoff together, for a session or for a folder by itself."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

import msgspec

from turnkeeper import __version__
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.events import format_timestamp
from turnkeeper.api.handoff import Author, Change, Commit, Contents, NewHandoff, Origin, Summary
from turnkeeper.api.options import Options
from turnkeeper.codex.launch import user_codex
from turnkeeper.codex.rollouts import includes_thread, list_rollout_names, open_rollout, redact_rollout
from turnkeeper.formatting import join_names
from turnkeeper.handoff import layout
from turnkeeper.handoff.archive import MAX_LISTING_BYTES, require_within, write_archive
from turnkeeper.handoff.authors import find_authors
from turnkeeper.handoff.brief import write_brief
from turnkeeper.handoff.checks import run_check
from turnkeeper.handoff.scratch import discard_afterwards, end_check, new_scratch, open_scratch
from turnkeeper.handoff.secrets import find_secrets
from turnkeeper.handoff.summary import SessionSummary
from turnkeeper.journal.state import State
from turnkeeper.redaction import Redactor
from turnkeeper.runtime.commands import finish_or_cut_short
from turnkeeper.runtime.context import Storage
from turnkeeper.runtime.leases import hold_session
from turnkeeper.runtime.reading import wait_for_state
from turnkeeper.runtime.secrets import build_redactor
from turnkeeper.sessions.validation import invalid
from turnkeeper.settings import Settings
from turnkeeper.store.journal import Batch
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.executor import finish_in_thread, in_thread
from turnkeeper.workspace.folders import usable_folder
from turnkeeper.workspace.snapshot.blobs import Blobs
from turnkeeper.workspace.snapshot.capture import Capture, capture, find_repository
from turnkeeper.workspace.snapshot.objects import as_lines, measure_unpacked
from turnkeeper.workspace.snapshot.state import decode_path, list_parents
from turnkeeper.workspace.snapshot.status import resolve_commit

# Opened only after the work is captured, since the file may lie in the workspace.
Output = Callable[[], AbstractContextManager[IO[bytes]]]

_WITHOUT_HISTORY = "Leave the conversation out with --no-history, or raise `max_handoff_bytes`."


def hand_off_folder(settings: Settings, folder: str, new: NewHandoff, output: Output | None) -> Summary:
    """Write a folder's work as a handoff. With no `output`, it only says what would go."""
    workspace = usable_folder(folder, writing=False, data_folder=settings.home)
    if server := settings.last_server():
        settings = msgspec.structs.replace(settings, token=server.token)
    with open_scratch(settings) as staging:
        draft = _Draft(settings, staging, workspace, Options(), build_redactor(settings, Options()), new)
        return draft.finish(output)


async def hand_off(rt: Storage, session: StoredSession, new: NewHandoff, output: Output | None) -> Summary:
    """Write a session as a handoff.

    No turn starts meanwhile, so the files, the rollouts and the journal are of one moment.
    """

    def quiet(state: State) -> bool:
        return state.current_turn_id is None

    if not quiet(await wait_for_state(rt, session.id, quiet, new.wait)):
        hint = "Wait for it with --wait SECONDS, or interrupt it."
        raise TurnkeeperError.of("session_busy", f"A turn is still running after {new.wait:g} s.", hint=hint)
    async with (
        hold_session(rt, session.id, "a handoff") as state,
        rt.clones.opened(session, changing=new.check is not None, exact=True),
    ):
        session = await rt.queries.session(session.id)
        if not os.path.isdir(session.workspace):
            raise TurnkeeperError.of("workspace_invalid", f"{session.workspace} is gone.")
        options = await rt.secret_store.options(session)
        origin = Origin(session.id, session.name, options.model, options.effort, state.turns, options.agent)
        async with discard_afterwards(new_scratch(rt.settings)) as staging:
            redactor = rt.secret_store.redactor(options)
            draft = _Draft(rt.settings, staging, Path(session.workspace), options, redactor, new, origin)
            async for batch in rt.journal.batches(session.id):
                draft.add_batch(batch)
            if new.history:
                await finish_in_thread(draft.add_rollouts, rt.settings.rollouts(session.id), state.thread_id)
            return await finish_or_cut_short(in_thread(draft.finish, output), lambda: end_check(staging))


def _matches(root: Path, path: str, patterns: Sequence[str]) -> bool:
    """Return whether a pattern matches the path.

    A pattern names a path from the top of the work tree, or in full; or a folder above it.
    """
    if not patterns:
        return False
    names = {name for place in (*list_parents(path), path.rstrip("/")) for name in (place, f"{root}/{place}")}
    wanted = (os.path.normpath(pattern) for pattern in patterns)
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in wanted for name in names)


@dataclass
class _Draft:
    """The files of the archive, gathered in `staging`. What is checked there is what is sent."""

    settings: Settings
    staging: Path
    workspace: Path
    options: Options
    redactor: Redactor
    new: NewHandoff
    origin: Origin | None = None
    account: SessionSummary = field(default_factory=SessionSummary)
    thread_id: str | None = None
    sizes: dict[str, int] = field(default_factory=dict)

    def add_batch(self, batch: Batch) -> None:
        self.account.read(batch.events())
        if self.new.history:
            # Again, because a value may have been declared secret after it was recorded.
            records = layout.redact_records(batch.records(), self.redactor)
            self._append(layout.JOURNAL, layout.encode_batch(batch.time, records))

    def add_rollouts(self, folder: Path, thread_id: str | None) -> None:
        names = list_rollout_names(folder)
        size = sum((folder / name).stat().st_size for name in names)
        require_within(size, self.settings.max_handoff_bytes, "The conversation", _WITHOUT_HISTORY)
        for name in names:
            path = self.staging / layout.ROLLOUTS / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with open_rollout(folder, name) as rollout, path.open("wb") as copy:
                copy.writelines(redact_rollout(name, rollout, self.redactor))
                self.sizes[f"{layout.ROLLOUTS}/{name}"] = copy.tell()
        if thread_id and includes_thread(names, thread_id):
            self.thread_id = thread_id

    def finish(self, output: Output | None) -> Summary:
        new = self.new
        blobs = Blobs(self.staging / layout.BLOBS)
        limit = self.settings.max_handoff_bytes
        found = self._capture(blobs)
        work_size = _measure_unpacked(found, blobs, limit)
        require_within(sum(self.sizes.values()) + work_size, limit)
        suspects = find_secrets(found, blobs, self.redactor)
        secrets = [item for item in suspects if not _matches(found.root, item.path, new.include)]
        if output and secrets:
            named = join_names([f"{item.path} ({item.reason})" for item in secrets], 20)
            raise TurnkeeperError.of("handoff_secret", f"{named}.", paths=[item.path for item in secrets])
        contents = self._describe_contents(found, blobs)
        # Last, so that what the tests write is not handed off.
        if output and new.check:
            check = run_check(self.settings, self.staging, self.workspace, self.options, new.check)
            contents = msgspec.structs.replace(contents, check=self.redactor.value(check))
        brief = write_brief(contents, self.redactor.value(self.account), self.redactor.value(new))
        description = msgspec.json.encode(layout.Description(contents, found.state, self.thread_id))
        require_within(len(description), MAX_LISTING_BYTES // 2, "The list of its files")
        self._append(layout.BRIEF, brief.encode())
        self._append(layout.DESCRIPTION, description)
        require_within(size := sum(self.sizes.values()) + work_size, limit)
        if output:
            names = [
                *sorted(self.sizes),
                *(f"{layout.BLOBS}/{id}" for id in dict.fromkeys(found.state.blobs)),
            ]
            with output() as file:
                write_archive(self.staging, names, file)
        return Summary(contents, size, brief, secrets)

    def _append(self, name: str, data: bytes) -> None:
        with (self.staging / name).open("ab") as file:
            file.write(data)
            self.sizes[name] = file.tell()

    def _capture(self, blobs: Blobs) -> Capture:
        private = [self.settings.home, user_codex(self.options).home]
        private = [folder for folder in private if not self.workspace.is_relative_to(folder)]

        def exclude(root: Path, path: str) -> bool:
            inside = f"{root}/{decode_path(path)}".startswith(tuple(f"{folder}/" for folder in private))
            return inside or _matches(root, path, self.new.exclude)

        limit = self.settings.max_handoff_bytes
        return capture(self.workspace, blobs, known=self._list_known_commits(), exclude=exclude, limit=limit)

    def _list_known_commits(self) -> list[str] | None:
        base = self.new.base
        if base is None:
            return [] if self.new.all_commits else None
        if self.new.all_commits:
            raise invalid("--base contradicts --all-commits.")
        repository = find_repository(self.workspace)
        if commit := repository and resolve_commit(repository.git(), base):
            return [commit]
        raise invalid(f"The base {base!r} names no commit in {self.workspace}.")

    def _describe_contents(self, found: Capture, blobs: Blobs) -> Contents:
        history = found.state.history
        with_history = self.new.history and self.origin is not None
        authors: dict[str, Author] = {}
        if self.origin:
            authors = find_authors(found, blobs, self.settings.session_folder(self.origin.id), self.account)
        goal = self.new.goal or (self.account.goal if with_history else None)
        return Contents(
            created_at=format_timestamp(time.time()),
            turnkeeper_version=__version__,
            session=self.origin,
            history=with_history,
            goal=goal and self.redactor.text(goal),
            repository=history is not None,
            branch=history.branch if history else None,
            head=history.head if history else None,
            bases=history.bases if history else [],
            commits=_list_commits(found),
            changes=[
                Change(entry.path, entry.code, authors.get(entry.path, "unknown")) for entry in found.changes
            ],
            left_out=found.left_out,
        )


def _list_commits(found: Capture) -> list[Commit]:
    if not (found.repository and found.commits):
        return []
    flags = ("--no-walk=unsorted", "--stdin", "-z", "--format=%H %s", "--encoding=UTF-8")
    listing = found.repository.git().run("log", *flags, input=as_lines(found.commits))
    lines = (line.partition(" ") for line in listing.decode(errors="replace").split("\0")[:-1])
    return [Commit(id, subject[:200]) for id, _, subject in lines]


def _measure_unpacked(found: Capture, blobs: Blobs, limit: int) -> int:
    size = sum(blobs.path(file.blob).stat().st_size for file in found.state.files if file.blob)
    if history := found.state.history:
        for blob in history.packs:
            with blobs.path(blob).open("rb") as pack:
                size += measure_unpacked(pack, history.object_format, limit)
        hint = "Name a commit that the receiver has with --base, or raise `max_handoff_bytes`."
        require_within(size, limit, "The work with its commits", hint)
    return size
