"""Removes the sessions that have been unused for longer than the user wants history kept."""

from sqlalchemy import Connection

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.cleanup.sweep import Sweep, require_unused
from turnkeeper.cleanup.usage import measure
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import Record, to_record
from turnkeeper.journal.state import State
from turnkeeper.runtime.leases import require_quiet
from turnkeeper.sessions import lifecycle
from turnkeeper.sessions.repositories import require_fetched
from turnkeeper.sessions.worktrees import require_saved
from turnkeeper.store.outbox import count_unpublished
from turnkeeper.store.queries import StoredSession
from turnkeeper.store.space import measure_journal
from turnkeeper.workspace.executor import in_thread


async def remove_history(sweep: Sweep, session: StoredSession) -> bool:
    """Remove a session, unless it has unsaved work. Return whether it has gone."""
    rt = sweep.rt
    folder = sweep.rt.settings.session_folder(session.id)
    publishing = bool(rt.settings.kafka_brokers)

    def journal_size(connection: Connection) -> int:
        if count := count_unpublished(connection, session.id, publishing=publishing):
            raise TurnkeeperError.of("unpublished", f"Kafka does not have its last {count:,} records.")
        return measure_journal(connection, session.id)

    def close_if_still_unused(state: State) -> list[Record]:
        require_quiet(state)
        if state.used_at != session.state.used_at:
            raise TurnkeeperError.of("session_busy", "The session has just been used.")
        return [] if state.closed else [to_record(d.Closed())]

    with sweep.keeping_on_error("history", folder, session.id):
        if session.state.queue:
            raise TurnkeeperError.of("session_busy", "The session has turns that are held.")
        size = await rt.database.read(journal_size) + await in_thread(measure, folder)
        await in_thread(require_unused, folder)
        await require_saved(rt.settings, session.id)
        await require_fetched(rt, session)
        if not sweep.dry_run:
            await rt.journal.append(session.id, close_if_still_unused)
            await lifecycle.remove(rt, session, operation="gc")
        sweep.count("history", folder, session.id, size)
        return True
    return False
