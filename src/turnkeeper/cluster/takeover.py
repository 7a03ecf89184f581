"""Makes a session this worker's. One transaction fences the last worker and settles what it left."""

import time

from sqlalchemy import Connection, select, update

from turnkeeper.api import payloads as p
from turnkeeper.api.errors import problem
from turnkeeper.cluster.snapshots import Manifest, SnapshotStore
from turnkeeper.host.clone_sync import RESTORED
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import to_record
from turnkeeper.journal.state import State
from turnkeeper.runtime.context import Storage
from turnkeeper.runtime.reading import read_partial_reply
from turnkeeper.store.commits import Commit, commit, lock_state
from turnkeeper.store.tables import sessions

_TURN_LOST = (
    " The turn after that was lost with its machine: you have no record of it, and its edits are gone, "
    "but whatever it did outside the workspace stands."
)


async def take_over(
    storage: Storage, saves: SnapshotStore, session_id: str, worker: str, asked_at: float
) -> bool:
    """Make the session this worker's.

    False if Temporal has asked another worker since `asked_at`, as it has when this one was frozen.
    """
    running = (await storage.journal.state(session_id)).turn
    said = (
        {
            running.id: await read_partial_reply(
                storage.journal.events(session_id, running.queued.seq), running.id
            )
        }
        if running
        else {}
    )
    the_session = sessions.c.id == session_id

    def job(connection: Connection) -> Commit | bool:
        state = lock_state(connection, session_id)
        last, placed_at = connection.execute(
            select(*sessions.c["worker", "placed_at"]).where(the_session)
        ).one()
        if placed_at is not None and asked_at < placed_at:
            return bool(last == worker)
        place = update(sessions).where(the_session).values(worker=worker, placed_at=asked_at)
        if last == worker:
            connection.execute(place)
            return True
        connection.execute(place.values(epoch=sessions.c.epoch + 1, moves=sessions.c.moves + 1))
        if last is None:
            return True
        decisions = decide_takeover(state, saves.manifest(connection, session_id), said, last, worker)
        return commit(connection, state, list(map(to_record, decisions)), time.time())

    done = await storage.database.write(job)
    if isinstance(done, Commit):
        storage.journal.changes.publish(done)
    return bool(done)


def decide_takeover(
    state: State, saved: Manifest, said: dict[str, str | None], last: str, worker: str
) -> list[d.Decision]:
    """Return the decisions that close what the last worker left.

    The other machine's Codex is only written off: its pid means nothing here.
    """
    decisions: list[d.Decision] = []
    # Even a turn that Codex finished: its files and its rollout were not saved.
    lost = state.turn if state.turn and state.turn.sent else None
    if state.agent.process:
        decisions.append(d.AgentStopped(f"The worker {last} was lost."))
    if (state.thread_id, state.fork) != (saved.thread_id, saved.fork):
        decisions.append(d.ThreadChanged(saved.thread_id, saved.fork))
    code, cause = (
        ("worker_lost", f"{last} was lost")
        if state.agent.process or lost
        else ("moved", f"{last} let the session go")
    )
    saved_at = "its turn's usage limit" if state.turn and state.turn.pauses else "its last ended turn"
    message = (
        f"The worker {cause}. The session goes on from {saved_at}, on {worker}, without its ignored files."
    )
    notice = p.Notice(code, message=message, worker=worker, last_worker=last)
    tell = RESTORED + _TURN_LOST if lost else RESTORED
    decisions.append(d.note(notice, turn_id=state.current_turn_id, tell=tell))
    if lost:
        error = problem("worker_lost", f"The worker {last} stopped answering during the turn.")
        decisions.append(d.TurnEnded(lost.id, "lost", error, said.get(lost.id)))
    return decisions
