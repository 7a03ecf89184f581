"""Takes a turn's checkpoints. One that fails is a notice; the turn goes on."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from turnkeeper.api import payloads as p
from turnkeeper.api.changes import MAX_NAMED, Skipped
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.codex.launch import plan_sandbox
from turnkeeper.codex.rollouts import scan_files
from turnkeeper.formatting import describe_skipped, join_names
from turnkeeper.journal import decisions as d
from turnkeeper.runtime.git_sync import sync_git_or_warn
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.settings import Settings
from turnkeeper.workspace.checkpoints.history import sum_changes
from turnkeeper.workspace.checkpoints.scope import Scope
from turnkeeper.workspace.checkpoints.seeds import seeds_folder
from turnkeeper.workspace.checkpoints.spans import sum_effects
from turnkeeper.workspace.checkpoints.steps import Effects, end_turn
from turnkeeper.workspace.checkpoints.store import Checkpoint, Checkpoints, Mark
from turnkeeper.workspace.duplicates import is_worth_linking, link_duplicates
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.git import Repository, printable
from turnkeeper.workspace.worktrees.upstream import find_new_base
from turnkeeper.workspace.worktrees.worktree import Worktree

log = logging.getLogger(__name__)

# A turn that is ended this soon after its agent stopped gives nobody the time for an edit.
PROMPT_END_SECONDS = 0.3
SESSIONS_COMPARED = 8


def scope_for(settings: Settings, session_id: str, workspace: Path, options: Options) -> Scope | None:
    """Return what a session's checkpoints cover, or None outside a repository."""
    repository = Repository.find(workspace)
    if repository is None:
        return None
    private = plan_sandbox(settings, session_id, workspace, options).hidden
    return Scope.of(repository, workspace, private, settings.max_untracked_bytes)


def start_checkpoint_before(writer: SessionWriter, settings: Settings) -> asyncio.Future[list[d.Noted]]:
    """Begin the turn's first checkpoint, which yields the notices to record. No write may precede its end."""
    turn = _TurnCheckpoints(writer, settings)
    may_write = writer.options.permissions != "read-only"

    def prepare() -> list[d.Noted]:
        # What goes wrong is reported at the turn's end, if the turn has not mended it.
        sync_git_or_warn(settings, writer.id)
        return turn.run_or_warn(turn.before) if may_write else []

    return in_thread(prepare)


async def checkpoint_before_approved(writer: SessionWriter, settings: Settings) -> None:
    """Take a read-only turn's first checkpoint as it gets to write. Earlier changes are someone else's."""
    if writer.state.turn and writer.options.permissions == "read-only":
        turn = _TurnCheckpoints(writer, settings)
        if notices := await in_thread(turn.run_or_warn, turn.before_unless_taken):
            await writer.record(*notices)


async def checkpoint_after(writer: SessionWriter, settings: Settings) -> list[d.Noted]:
    """Take the turn's last checkpoint, and return the notes to record in one commit with its ending."""
    turn = _TurnCheckpoints(writer, settings)
    return await _sync_and_run(writer, settings, turn, turn.after)


async def checkpoint_pause(writer: SessionWriter, settings: Settings) -> list[d.Noted]:
    """Take the checkpoint that ends a span of the turn. What changes before its next is someone else's."""
    turn = _TurnCheckpoints(writer, settings, pausing=True)
    return await _sync_and_run(writer, settings, turn, turn.end_span)


async def _sync_and_run(
    writer: SessionWriter, settings: Settings, turn: "_TurnCheckpoints", job: Callable[[], list[d.Noted]]
) -> list[d.Noted]:
    turn_id = writer.turn.id
    return await in_thread(lambda: sync_git_or_warn(settings, writer.id, turn_id) + turn.run_or_warn(job))


class _TurnCheckpoints:
    """Takes the running turn's checkpoints. Its methods block."""

    def __init__(self, writer: SessionWriter, settings: Settings, *, pausing: bool = False) -> None:
        self._pausing = pausing
        self._writer = writer
        self._settings = settings
        self._id = writer.turn.id
        self._first = writer.state.thread_id is None or writer.turn.queued.number == 1
        self._store = Checkpoints(settings.session_folder(writer.id))

    def run_or_warn(self, job: Callable[[], list[d.Noted]]) -> list[d.Noted]:
        try:
            return job()
        except Exception as error:
            log.exception("a checkpoint failed", extra={"session_id": self._writer.id})
            cause = error.problem.detail if isinstance(error, TurnkeeperError) else printable(str(error))
            message = f"A checkpoint failed, so `diff` and `undo` do not cover this turn. {cause}"
            return [d.notice("checkpoint_failed", message, turn_id=self._id)]

    def before(self) -> list[d.Noted]:
        if self._create_store():
            return self._take("before")
        message = f"{self._writer.workspace} is not in a git repository: no checkpoints, `diff` or `undo`."
        return [d.notice("no_checkpoints", message, turn_id=self._id)] if self._first else []

    def before_unless_taken(self) -> list[d.Noted]:
        return [] if self._in_span() else self.before()

    def end_span(self) -> list[d.Noted]:
        # After a crash, the one taken then is truer than a new one.
        return self._take("after") if self._in_span() else []

    def after(self) -> list[d.Noted]:
        if not self._store.steps(self._id):
            return []
        noted = self.end_span()
        (step,) = self._store.steps(self._id)
        self._link_equal_content()
        if not step.changed:
            return noted
        noted += self._name_losses(sum_effects(self._store, step.spans))
        if files := sum_changes(self._store, step.spans).files:
            paths = [printable(change.path) for change in files[:MAX_NAMED]]
            noted.append(d.note(p.FilesChanged(paths, len(files)), turn_id=self._id))
        return noted

    def _in_span(self) -> bool:
        return any(step.after is None for step in self._store.steps(self._id))

    def _name_losses(self, effects: Effects) -> list[d.Noted]:
        """Say what the turn did to files that no diff shows."""
        deleted = [
            change.path for change in effects.changes if not change.new and effects.is_ignored(change.path)
        ]
        destroyed = [path for path, how in effects.unrecoverable.items() if how != "changed"]
        sentences = (
            ("ignored_deleted", deleted, "The turn deleted ignored files, which `undo` can bring back"),
            (
                "files_destroyed",
                destroyed,
                "The turn deleted or overwrote files that `undo` cannot bring back",
            ),
        )
        return [
            d.note(
                p.Notice(code, message=f"{sentence}: {join_names(names)}.", paths=names[:MAX_NAMED]),
                turn_id=self._id,
            )
            for code, paths, sentence in sentences
            if (names := sorted(map(printable, paths)))
        ]

    def _link_equal_content(self) -> None:
        """A first checkpoint stores the untracked files, as those of the latest sessions did."""
        objects = self._store.folder / "objects"
        if self._first and is_worth_linking(objects):
            sessions = self._settings.sessions
            latest = sorted(os.listdir(sessions))[-SESSIONS_COMPARED:]
            others = (
                Checkpoints(sessions / name).folder / "objects" for name in latest if name != self._writer.id
            )
            link_duplicates([*others, objects])

    def _agent_stopped_at(self) -> float | None:
        """When the agent last did anything, if that is known and was not just now."""
        turn = self._writer.turn
        if turn.tools and (turn.stop or self._pausing or not turn.outcome):
            # A command may have written until it was ended.
            return None
        rollouts = self._settings.rollouts(self._writer.id)
        last = max((status.st_mtime for status in scan_files(rollouts).values()), default=0)
        return last if turn.started_at < last < time.time() - PROMPT_END_SECONDS else None

    def _create_store(self) -> bool:
        """Create the session's store unless it exists. False outside a repository."""
        writer = self._writer
        settings = self._settings
        if self._store.exists:
            return True
        if scope := scope_for(settings, writer.id, writer.workspace, writer.options):
            in_place = not writer.workspace.is_relative_to(settings.session_folder(writer.id))
            self._store.create(scope, seeds_folder(settings.home) if in_place else None)
        return scope is not None

    def _take(self, side: Literal["before", "after"]) -> list[d.Noted]:
        stopped_at = self._agent_stopped_at() if side == "after" else None
        with self._store.held():
            taken = self._store.take()
            new = self._newly_skipped(taken) if taken.gaps.skipped else []
            commit = taken.commit
            in_doubt: list[str] = []
            if stopped_at:
                commit, in_doubt = end_turn(
                    self._store, self._store.steps(self._id)[0].before, taken, stopped_at
                )
            # The second mark flushes the first, which keeps the disk off the way to the first token.
            # After a pause, a lost first mark would leave a turn that seems to be covered.
            durable = side == "after" or bool(self._store.steps(self._id))
            base = self._find_new_base(commit) if side == "after" else None
            self._store.mark(Mark(self._id, side, commit, base=base), durable=durable)
        notices = []
        if new:
            message = f"Checkpoints leave out {describe_skipped(new)}."
            paths = [item.path for item in new[:MAX_NAMED]]
            notices.append(p.Notice("checkpoint_skipped", message=message, paths=paths))
        if paths := list(map(printable, in_doubt)):
            message = (
                "These files may have been deleted after the agent had stopped. They count as the turn's, "
                f"so `undo` brings them back: {join_names(paths)}."
            )
            notices.append(p.Notice("deletion_in_doubt", message=message, paths=paths[:MAX_NAMED]))
        return [d.note(notice, turn_id=self._id) for notice in notices]

    def _find_new_base(self, after: str) -> str | None:
        worktree = Worktree.of(self._store.folder.parent)
        if worktree is None or after == self._store.steps(self._id)[0].before:
            return None
        return find_new_base(worktree)

    def _newly_skipped(self, taken: Checkpoint) -> list[Skipped]:
        """Return what is skipped now and was not at the last mark, so that each name is reported once."""
        last = {mark.commit for mark in self._store.marks()[-1:]}
        if taken.commit in last:
            return []
        known = {path for gaps in self._store.gaps(last).values() for path in gaps.skipped}
        return [
            Skipped(printable(path), why) for path, why in taken.gaps.skipped.items() if path not in known
        ]
