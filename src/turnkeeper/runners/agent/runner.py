"""An agent program, as a session's host sees it."""

from abc import abstractmethod
from typing import Generic

from turnkeeper import clock
from turnkeeper.api.errors import StoreError, TurnkeeperError
from turnkeeper.journal import decisions as d
from turnkeeper.journal.state import Outcome
from turnkeeper.runners.agent.supervisor import AgentSupervisor, C
from turnkeeper.runners.agent.timeouts import find_timeout
from turnkeeper.runners.base import IDLE_POLL, TurnRunner
from turnkeeper.runtime.budgets import TokenBudget
from turnkeeper.runtime.reading import read_partial_reply
from turnkeeper.runtime.schemas import parse_output
from turnkeeper.settings import Settings
from turnkeeper.store.commits import SpoolCursor


class AgentRunner(TurnRunner, Generic[C]):
    """Runs turns on one process, which stays awake between them."""

    def __init__(
        self, supervisor: AgentSupervisor[C], settings: Settings, budget: TokenBudget, cursor: SpoolCursor
    ) -> None:
        """`cursor` is how far earlier hosts journaled the output of the agent that they left."""
        self._supervisor = supervisor
        self._writer = supervisor.writer
        self._settings = settings
        self._budget = budget
        self._inherited_cursor = cursor

    @property
    def awake(self) -> bool:
        return self._supervisor.connection is not None

    def find_timeout(self, accepted: d.TurnAccepted) -> Outcome | None:
        state = self._writer.state
        return find_timeout(
            state, self._writer.turn, accepted.request, self._settings, clock.now(state.clock)
        )

    async def adopt(self) -> None:
        await self._supervisor.adopt(self._inherited_cursor)

    async def between_turns(self) -> float:
        """Read the agent and answer it: between turns, commands finish and sub-agents work on."""
        if connection := self._supervisor.connection:
            try:
                alive = connection.alive()
                await connection.read_output()
                if not alive:
                    message = connection.exit_message(f"{connection.title} exited between turns.")
                    raise TurnkeeperError.of(connection.DIED, message)
                connection.require_working()
                await self._supervisor.check_limits()
                await self._serve_idle(connection)
                return connection.poll_interval
            except StoreError:
                raise
            except TurnkeeperError as error:
                await self.stop(error.problem.detail)
        return IDLE_POLL

    async def stop(self, reason: str) -> None:
        await self._supervisor.stop(reason)

    def detach(self) -> None:
        self._supervisor.detach()

    @abstractmethod
    async def _serve_idle(self, connection: C) -> None:
        """Answer a living agent between turns. An error stops it."""

    async def _build_ending(self, accepted: d.TurnAccepted, outcome: Outcome) -> d.TurnEnded:
        """Return the turn's ending. A reply that does not fit its `output_schema` fails it."""
        writer = self._writer
        turn = writer.turn
        if outcome.status == "completed":
            schema = accepted.request.output_schema
            text = turn.message.text if turn.message else ""
            try:
                output = None if schema is None else await parse_output(text, schema)
                return d.TurnEnded(
                    turn.id, "completed", outcome.error, output=output, reply=turn.joined_reply
                )
            except TurnkeeperError as error:
                outcome = Outcome("failed", error.problem)
        partial = await read_partial_reply(writer.events(after_seq=turn.queued.seq), turn.id)
        return d.TurnEnded(turn.id, outcome.status, outcome.error, partial)
