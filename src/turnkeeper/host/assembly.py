"""Claims a session, and puts its host together: the writer, the runners and the action dispatcher."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from turnkeeper.api.options import CODEX
from turnkeeper.codex.spares import Spares
from turnkeeper.host.action_dispatcher import ActionDispatcher
from turnkeeper.host.host import SessionHost
from turnkeeper.host.scheduler import Scheduler
from turnkeeper.runners.acp.runner import AcpRunner
from turnkeeper.runners.action import ActionRunner
from turnkeeper.runners.base import TurnRunner
from turnkeeper.runners.codex.runner import CodexRunner
from turnkeeper.runners.inspect import InspectRunner
from turnkeeper.runners.text import TextRunner
from turnkeeper.runtime.budgets import TokenBudget
from turnkeeper.runtime.context import Storage
from turnkeeper.runtime.writer import SessionWriter


@asynccontextmanager
async def open_host(
    storage: Storage, session_id: str, spares: Spares, scheduler: Scheduler
) -> AsyncIterator[SessionHost]:
    """Become the session's only host. However the block ends, a running agent is left running."""
    settings = storage.settings
    with storage.journal.changes.watch(session_id) as watch:
        claim = await storage.journal.claim(session_id)
        session = await storage.queries.session(session_id)
        dispatcher = ActionDispatcher(storage, session, claim.epoch)
        writer = await SessionWriter.open(
            storage.journal, storage.secret_store, session, claim, watch, on_wait=dispatcher.dispatch
        )
        budget = TokenBudget(writer, storage.database)
        agent = writer.options.agent
        runners: dict[str, TurnRunner] = {
            agent: CodexRunner(writer, settings, storage.database, budget, spares, claim.cursor)
            if agent == CODEX
            else AcpRunner(writer, settings, budget, claim.cursor),
            "action": ActionRunner(writer, settings),
            "inspect": InspectRunner(writer, settings),
            "text": TextRunner(writer, settings, budget),
        }
        host = SessionHost(writer, runners, scheduler, storage.clones, settings)
        try:
            yield host
        finally:
            try:
                await dispatcher.close()
            finally:
                host.detach()
