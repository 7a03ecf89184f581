"""The `codex` runner: a session's Codex process, as its host sees it."""

from turnkeeper import clock
from turnkeeper.api.errors import StoreError, TurnkeeperError
from turnkeeper.codex.spares import Spares
from turnkeeper.journal import decisions as d
from turnkeeper.journal.state import Outcome
from turnkeeper.runners.base import IDLE_POLL, TurnRunner, traits_of
from turnkeeper.runners.choice import choose_fallback
from turnkeeper.runners.codex.connection import CodexConnection
from turnkeeper.runners.codex.requests import answer_calls
from turnkeeper.runners.codex.supervisor import Supervisor
from turnkeeper.runners.codex.timeouts import find_timeout
from turnkeeper.runners.codex.turn import CodexTurn
from turnkeeper.runners.codex.usage_limits import decide_wait, find_known_limit, get_reset_time, record_login
from turnkeeper.runtime.budgets import TokenBudget
from turnkeeper.runtime.reading import read_partial_reply
from turnkeeper.runtime.schemas import parse_output
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.settings import Settings
from turnkeeper.store.commits import SpoolCursor
from turnkeeper.store.database import Database


class CodexRunner(TurnRunner):
    """Runs turns on one `codex app-server`, which stays awake between them."""

    traits = traits_of("codex")

    def __init__(
        self,
        writer: SessionWriter,
        settings: Settings,
        database: Database,
        budget: TokenBudget,
        spares: Spares,
        cursor: SpoolCursor,
    ) -> None:
        """`cursor` is how far earlier hosts journaled the output of the Codex that they left."""
        self._writer = writer
        self._settings = settings
        self._database = database
        self._budget = budget
        self._inherited_cursor = cursor
        self._supervisor = Supervisor(writer, settings, spares)

    @property
    def awake(self) -> bool:
        return self._supervisor.connection is not None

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
            if outcome.status == "completed":
                output = await self._parse(accepted)
                return d.TurnEnded(
                    turn.id, "completed", outcome.error, output=output, reply=writer.turn.joined_reply
                )
        except StoreError:
            raise
        except TurnkeeperError as error:
            fallback = choose_fallback(writer.options, accepted.request, accepted.kind, error.problem)
            if fallback and not writer.turn.may_have_acted:
                return d.FellBack(turn.id, fallback)
            outcome = Outcome("failed", error.problem)
        partial = await read_partial_reply(writer.events(after_seq=turn.seq), turn.id)
        return d.TurnEnded(turn.id, outcome.status, outcome.error, partial)

    def find_timeout(self, accepted: d.TurnAccepted) -> Outcome | None:
        state = self._writer.state
        return find_timeout(
            state, self._writer.turn, accepted.request, self._settings, clock.now(state.clock)
        )

    async def adopt(self) -> None:
        await self._supervisor.adopt(self._inherited_cursor)

    async def between_turns(self) -> float:
        """Read Codex and answer it: between turns, commands finish and sub-agents work on."""
        if connection := self._supervisor.connection:
            try:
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

    async def _run_and_flush(self, accepted: d.TurnAccepted) -> Outcome:
        """Run the turn. What Codex said in it must be in the journal before its ending is."""
        outcome = await CodexTurn(self._supervisor, self._settings, self._budget, accepted).run()
        if connection := self._supervisor.connection:
            await connection.flush()
        return outcome

    async def _parse(self, accepted: d.TurnAccepted) -> object:
        """Return the reply as the turn's `output_schema` describes it, or None if it has none."""
        schema = accepted.request.output_schema
        message = self._writer.turn.message
        return None if schema is None else await parse_output(message.text if message else "", schema)

    async def _serve_idle(self, connection: CodexConnection) -> None:
        alive = connection.alive()
        await connection.read_output()
        if not alive:
            raise TurnkeeperError.of("codex_died", connection.exit_message("Codex exited between turns."))
        connection.require_working()
        await self._supervisor.check_limits()
        if self._writer.state.codex.sandbox_ended:
            raise TurnkeeperError.of("sandbox_unavailable", "The sandbox ended between turns.")
        if self._writer.state.codex.agents and (exceeded := await self._budget.check()):
            raise TurnkeeperError(exceeded)
        await answer_calls(connection, self._settings)
