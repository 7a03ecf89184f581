"""Gathers all that needs a person, and the sessions that wait for something else."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from turnkeeper.api.tasks import SUCCESSFUL, Task
from turnkeeper.api.triggers import Trigger
from turnkeeper.runtime.context import Storage
from turnkeeper.server.console.overview import Row, read_rows
from turnkeeper.tasks.merges import note_merges
from turnkeeper.tasks.store import TaskStore
from turnkeeper.tasks.views import to_api_task
from turnkeeper.triggers.store import TriggerStore

# Of sessions, and of tasks. The rest come up as these are dealt with.
MAX_LISTED = 100
# A trigger's state takes several queries, and a streaming page asks for the count twenty times a second.
_RECOUNT_SECONDS = 2

# By data folder and owner: when to count the stopped triggers again, and how many there were.
_trigger_counts: dict[tuple[Path, str | None], tuple[float, int]] = {}


@dataclass
class Inbox:
    """Each session is in the first list that fits it."""

    asking: list[Row] = field(default_factory=list)
    held: list[Row] = field(default_factory=list)
    failed: list[Row] = field(default_factory=list)
    failed_tasks: list[Task] = field(default_factory=list)
    to_review: list[Task] = field(default_factory=list)
    # Those that have paused themselves, or cannot read their forge.
    triggers: list[Trigger] = field(default_factory=list)
    # These need nobody, so they are not counted.
    blocked: list[Row] = field(default_factory=list)

    @property
    def count(self) -> int:
        return len(
            [*self.asking, *self.held, *self.failed, *self.failed_tasks, *self.to_review, *self.triggers]
        )


async def read_inbox(rt: Storage, owner: str | None) -> Inbox:
    inbox = Inbox()
    for row in await read_rows(rt, await rt.queries.needing_person(owner, MAX_LISTED)):
        session = row.session
        if session.pending_approvals:
            inbox.asking.append(row)
        elif session.held_turns:
            inbox.held.append(row)
        elif session.failed_turn:
            # Turns that were queued behind it, and cancelled, come later.
            is_shown = row.turn and row.turn.id == session.failed_turn
            turn = row.turn if is_shown else await rt.queries.turn(session.id, session.failed_turn)
            inbox.failed.append(Row(session, turn))
    records = await TaskStore(rt).list_newest(limit=MAX_LISTED, owner=owner, needs_review=True)
    for task in map(to_api_task, await note_merges(rt, records)):
        if task.needs_review:
            (inbox.to_review if task.status in SUCCESSFUL else inbox.failed_tasks).append(task)
    inbox.triggers = await _find_stopped_triggers(rt, owner)
    running = await rt.queries.sessions(state="running", owner=owner, limit=MAX_LISTED)
    inbox.blocked = [row for row in await read_rows(rt, running) if row.session.blocked_by]
    return inbox


async def count_inbox(rt: Storage, owner: str | None) -> int:
    """Count all that needs a person. The triggers' part may be a few seconds old."""
    stale_at, triggers = _trigger_counts.get((rt.settings.home, owner), (0, 0))
    if time.monotonic() >= stale_at:
        triggers = len(await _find_stopped_triggers(rt, owner))
    return triggers + await rt.queries.count_waiting(owner)


async def _find_stopped_triggers(rt: Storage, owner: str | None) -> list[Trigger]:
    triggers = await TriggerStore(rt).list_by_name(owner)
    stopped = [one.to_api() for one in triggers if one.needs_person]
    _trigger_counts[rt.settings.home, owner] = (time.monotonic() + _RECOUNT_SECONDS, len(stopped))
    return stopped
