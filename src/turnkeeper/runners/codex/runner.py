"""The `codex` runner: a session's Codex process, as its host sees it."""

from turnkeeper.api.errors import StoreError, TurnkeeperError
from turnkeeper.codex.spares import Spares
from turnkeeper.journal import decisions as d
from turnkeeper.journal.state import Outcome
from turnkeeper.runners.agent.runner import AgentRunner
from turnkeeper.runners.base import traits_of
from turnkeeper.runners.choice import choose_fallback
from turnkeeper.runners.codex.connection import CodexConnection
from turnkeeper.runners.codex.requests import answer_calls
from turnkeeper.runners.codex.supervisor import Supervisor
from turnkeeper.runners.codex.turn import CodexTurn
from turnkeeper.runners.codex.usage_limits import decide_wait, find_known_limit, get_reset_time, record_login
from turnkeeper.runtime.budgets import TokenBudget
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.settings import Settings
from turnkeeper.store.commits import SpoolCursor
from turnkeeper.store.database import Database


class CodexRunner(AgentRunner[CodexConnection]):
    """Runs turns on one `codex app-server`."""

    traits = traits_of("codex")
    _supervisor: Supervisor

    def __init__(
        self,
        writer: SessionWriter,
        settings: Settings,
        database: Database,
        budget: TokenBudget,
        spares: Spares,
        cursor: SpoolCursor,
    ) -> None:
        super().__init__(Supervisor(writer, settings, spares), settings, budget, cursor)
        self._database = database

    async def run(self, accepted: d.TurnAccepted) -> d.TurnEnded | d.FellBack | d.LimitReached:
        writer = self._writer
        turn = writer.turn.queued
        waits = accepted.request.on_limit == "wait"
        try:
            if not (writer.turn.sent or writer.turn.stop):
                await record_login(writer)
                if waits and (resets_at := await find_known_limit(writer, self._database)):
                    return decide_wait(writer, resets_at)
            outcome = await self._run_and_flush(accepted)
            if waits and (resets_at := get_reset_time(outcome)):
                return decide_wait(writer, resets_at)
        except StoreError:
            raise
        except TurnkeeperError as error:
            fallback = choose_fallback(writer.options, accepted.request, accepted.kind, error.problem)
            if fallback and not writer.turn.may_have_acted:
                return d.FellBack(turn.id, fallback)
            outcome = Outcome("failed", error.problem)
        return await self._build_ending(accepted, outcome)

    async def _run_and_flush(self, accepted: d.TurnAccepted) -> Outcome:
        """Run the turn. What Codex said in it must be in the journal before its ending is."""
        outcome = await CodexTurn(self._supervisor, self._settings, self._budget, accepted).run()
        if connection := self._supervisor.connection:
            await connection.flush()
        return outcome

    async def _serve_idle(self, connection: CodexConnection) -> None:
        if self._writer.state.agent.sandbox_ended:
            raise TurnkeeperError.of("sandbox_unavailable", "The sandbox ended between turns.")
        if self._writer.state.agent.subagents and (exceeded := await self._budget.check()):
            raise TurnkeeperError(exceeded)
        await answer_calls(connection, self._settings)
