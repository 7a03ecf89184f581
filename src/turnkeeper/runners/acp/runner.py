"""The runner of any agent that speaks ACP."""

from turnkeeper.api.errors import StoreError, TurnkeeperError
from turnkeeper.journal import decisions as d
from turnkeeper.journal.state import Outcome
from turnkeeper.runners.acp.connection import AcpConnection
from turnkeeper.runners.acp.metering import allow_tokens, count_usage
from turnkeeper.runners.acp.requests import answer_calls
from turnkeeper.runners.acp.supervisor import AcpSupervisor
from turnkeeper.runners.acp.turn import AcpTurn
from turnkeeper.runners.agent.runner import AgentRunner
from turnkeeper.runners.base import AGENT_TRAITS
from turnkeeper.runtime.budgets import TokenBudget
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.settings import Settings
from turnkeeper.store.commits import SpoolCursor


class AcpRunner(AgentRunner[AcpConnection]):
    """Runs turns on the session's agent, which is wholly inside the session's sandbox."""

    traits = AGENT_TRAITS
    _supervisor: AcpSupervisor

    def __init__(
        self, writer: SessionWriter, settings: Settings, budget: TokenBudget, cursor: SpoolCursor
    ) -> None:
        super().__init__(AcpSupervisor(writer, settings), settings, budget, cursor)

    async def run(self, accepted: d.TurnAccepted) -> d.TurnEnded:
        try:
            outcome = await AcpTurn(self._supervisor, self._settings, self._budget, accepted).run()
        except StoreError:
            raise
        except TurnkeeperError as error:
            outcome = Outcome("failed", error.problem)
        return await self._build_ending(accepted, outcome)

    async def _serve_idle(self, connection: AcpConnection) -> None:
        # A command that was left running can call the model too.
        before = connection.state.calls
        await count_usage(connection)
        if connection.state.calls > before and await self._budget.check():
            allow_tokens(connection, 0)
        await answer_calls(connection, self._settings)
