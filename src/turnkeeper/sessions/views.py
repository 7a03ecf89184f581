"""A stored session, as the API shows it."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from turnkeeper.api.events import format_timestamp
from turnkeeper.api.options import option_fields
from turnkeeper.api.sessions import Session
from turnkeeper.store.database import Database
from turnkeeper.store.queries import StoredSession
from turnkeeper.store.usage import load_plans


def to_api_session(session: StoredSession) -> Session:
    state = session.state
    return Session(
        **option_fields(session.options),
        id=session.id,
        name=session.name,
        owner=session.owner,
        workspace=session.source.repository if session.source else session.workspace,
        source=session.source,
        worker=session.worker,
        state=state.name,
        seq=state.seq,
        turns=state.turns,
        running_turn=state.turn.id if state.turn else None,
        queued_turns=[turn.id for turn in state.queue if not turn.held],
        held_turns=[turn.id for turn in state.queue if turn.held],
        pending_approvals=state.pending_approvals,
        usage=state.usage,
        thread_id=state.thread_id,
        expired=state.expired(time.time()),
        created_at=format_timestamp(session.created_at),
        updated_at=format_timestamp(session.updated_at),
        blocked_by=state.find_blocker(time.time()),
        failed_turn=state.failed_turn,
        limit_resets_at=state.turn.paused.resets_at if state.turn and state.turn.paused else None,
        plan_usage=state.plan,
    )


async def load_api_sessions(database: Database, found: Sequence[StoredSession]) -> list[Session]:
    """Show sessions with the latest that any session has heard of their logins."""
    plans = await load_plans(database, (session.state.login for session in found))
    return [replace(to_api_session(one), plan_usage=plans.get(one.state.login or "")) for one in found]
