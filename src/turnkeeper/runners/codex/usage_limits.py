"""Decides when a turn waits for the plan's usage limit, and for how long."""

import time
from datetime import datetime

from turnkeeper import clock
from turnkeeper.codex.launch import user_codex
from turnkeeper.codex.login import digest_account
from turnkeeper.journal import decisions as d
from turnkeeper.journal.state import Outcome
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.store.database import Database
from turnkeeper.store.usage import load_plans

# The least that a turn waits at its first limit, its second and so on. The provider's clock may be
# behind ours, or the time that it names may be wrong.
BACKOFF_SECONDS = (2, 8, 30, 120, 480, 900)


async def record_login(writer: SessionWriter) -> None:
    """Journal which ChatGPT login the turn uses, so that what Codex reports is filed under it."""
    user = user_codex(writer.options)
    login = digest_account(user.login) if user.uses_login else None
    if login != writer.state.login:
        await writer.record(d.LoginChanged(login))


async def find_known_limit(writer: SessionWriter, database: Database) -> str | None:
    """Return when the limit resets, if the provider has refused any session on this one's login."""
    login = writer.state.login
    plan = (await load_plans(database, [login])).get(login) if login else None
    return plan.limited_until if plan else None


def get_reset_time(outcome: Outcome) -> str | None:
    """Return when the limit resets, if it was the provider's usage limit that ended the turn."""
    error = outcome.error
    return error.context.get("resets_at") if error and error.code == "provider_quota_exceeded" else None


def decide_wait(writer: SessionWriter, resets_at: str) -> d.LimitReached:
    turn = writer.turn
    until_reset = datetime.fromisoformat(resets_at).timestamp() - time.time()
    backoff = BACKOFF_SECONDS[min(turn.pauses, len(BACKOFF_SECONDS) - 1)]
    return d.LimitReached(turn.id, resets_at, clock.now(writer.state.clock) + max(until_reset, backoff))
