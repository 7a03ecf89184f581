"""Runs one turn on an ACP agent."""

import contextlib
import time

from turnkeeper import clock
from turnkeeper.agents.definitions import find_agent
from turnkeeper.agents.launch import plan_agent_launch
from turnkeeper.api import payloads as p
from turnkeeper.api.errors import TurnkeeperError, problem
from turnkeeper.api.sessions import NewTurn, has_images
from turnkeeper.journal import decisions as d
from turnkeeper.journal.state import Outcome
from turnkeeper.runners.acp.connection import AcpConnection
from turnkeeper.runners.acp.metering import allow_tokens, count_usage, describe_failure
from turnkeeper.runners.acp.params import build_prompt, to_blocks
from turnkeeper.runners.acp.requests import answer_calls, cancel_calls
from turnkeeper.runners.acp.supervisor import AcpSupervisor
from turnkeeper.runners.agent.connection import Refused
from turnkeeper.runners.agent.network import renew_rules, settle_hosts
from turnkeeper.runners.agent.timeouts import find_timeout
from turnkeeper.runners.agent.turn import AgentTurn
from turnkeeper.sandbox.gateway.meter import ModelFailure

# The gateway enforces the budget, so its count can wait, and need not hold up a first token.
METER_POLL = 0.1


class AcpTurn(AgentTurn[AcpConnection]):
    supervisor: AcpSupervisor
    # The last failed model call that was reported.
    _reported_call = 0

    async def run(self) -> Outcome:
        """Return the outcome, once the agent is done with the turn and its conversation is on disk."""
        outcome = await self._run_to_outcome()
        # A cancel is only a request, and a prompt that was in doubt may yet run.
        if outcome.status == "lost" or (self.writer.turn.stop and self.writer.turn.tools):
            await self.supervisor.stop("Its turn was stopped.")
        if connection := self.supervisor.connection:
            await connection.flush()
        await self._secure_conversation()
        return outcome

    async def _prepare_connection(self) -> AcpConnection:
        writer = self.writer
        launch = plan_agent_launch(self.settings, writer.id, writer.workspace, writer.options)
        connection = await self.supervisor.ensure_started(launch)
        renew_rules(connection, launch.network_rules)
        return connection

    async def _send(self) -> Outcome | None:
        writer = self.writer
        if refusal := await self._find_refusal():
            return refusal
        connection = await self._wake()
        capabilities = connection.capabilities
        if has_images(self.request.input) and capabilities and not capabilities.prompt_capabilities.image:
            raise TurnkeeperError.of(
                "agent_unsupported", f"{connection.title} takes no images.", hint="Send only text."
            )
        # What came before the prompt is no part of its turn.
        await connection.read_output()
        await count_usage(connection)
        allow_tokens(connection, await self._budget.count_left(self.request.token_budget))
        if writer.turn.stop:
            return writer.turn.stop
        notes = writer.state.untold
        await connection.send_prompt(
            build_prompt(self.request, notes), *([d.Told(len(notes))] if notes else [])
        )
        return None

    async def _follow(self) -> Outcome:
        writer = self.writer
        connection = self.supervisor.connection
        failure = None
        counted_at = time.monotonic()
        while connection:
            alive = connection.alive()
            await connection.read_output()
            # Read after the output, so that a turn that has ended has all its calls counted.
            is_over = writer.turn.outcome is not None
            if is_over or time.monotonic() - counted_at > METER_POLL:
                counted_at = time.monotonic()
                failure = await count_usage(connection)
            if is_over and (outcome := writer.turn.outcome):
                if alive:
                    await settle_hosts(connection, self.settings)
                    await self.supervisor.check_limits(at_end=True)
                return await self._correct_outcome(outcome, failure)
            if not alive:
                message = connection.exit_message(f"{connection.title} exited during the turn.")
                raise TurnkeeperError.of(connection.DIED, message)
            await self.supervisor.check_limits()
            if writer.turn.stop:
                await self._interrupt(connection)
            else:
                await answer_calls(connection, self.settings)
                await self._send_steers(connection)
                await self._check_limits(connection, failure)
            if not writer.turn.outcome:
                await writer.wait_for_change(connection.poll_interval)
        gone = problem(AcpConnection.DIED, writer.turn.agent_gone or "The agent is gone.")
        return writer.turn.outcome or Outcome("lost", gone)

    async def _correct_outcome(self, outcome: Outcome, failure: ModelFailure | None) -> Outcome:
        """Correct the agent's account of the turn by what the gateway saw of its last model call."""
        turn = self.writer.turn
        if failure is None or turn.stop or outcome.status not in ("completed", "failed"):
            return outcome
        # Some agents give an error as their reply. But a call on the side, as for a title, can fail too.
        said = turn.message.text if turn.message and turn.open_message else ""
        answered = said and turn.usage.total_tokens and failure.message[:80] not in said
        if outcome.status == "completed" and answered and not failure.broke_off:
            return outcome
        if failure.over_budget and (spent := await self._check_budget()):
            return spent
        return Outcome("failed", describe_failure(failure))

    async def _send_steers(self, connection: AcpConnection) -> None:
        writer = self.writer
        for steer_id in list(writer.turn.steers):
            steer = writer.turn.steers.get(steer_id)
            if steer is None or steer.sent or writer.turn.outcome:
                continue
            method = find_agent(self.settings, writer.options.agent).abilities.steer_method
            if method is None:
                # A second prompt would cancel the first, or run beside it.
                await connection.record(d.SteerDeclined(steer_id, f"{connection.title} cannot be steered."))
                continue
            whole = await writer.unseal(writer.turn.steer_key(steer_id), NewTurn(input=steer.input))
            with contextlib.suppress(Refused):
                await connection.send_steer(method, steer_id, to_blocks(whole.input))
            await connection.flush()

    async def _check_limits(self, connection: AcpConnection, failure: ModelFailure | None) -> None:
        writer = self.writer
        limit = await self._find_spent_budget(connection, failure)
        if failure and not failure.over_budget:
            limit = limit or await self._report_failure(connection, failure)
        now = clock.now(writer.state.clock)
        limit = limit or find_timeout(writer.state, writer.turn, self.request, self.settings, now)
        if limit and limit.error:
            await connection.flush()
            if not writer.turn.outcome:
                await connection.record(d.StopRequested(writer.turn.id, limit.status, limit.error))

    async def _find_spent_budget(
        self, connection: AcpConnection, failure: ModelFailure | None
    ) -> Outcome | None:
        """Return the outcome of a turn that goes on past its budget. A last model call may use it up."""
        spent = await self._check_budget()
        if spent is None:
            return None
        # An owner's quota also shrinks through other sessions.
        allow_tokens(connection, 0)
        return spent if self.writer.turn.tools or (failure and failure.over_budget) else None

    async def _report_failure(self, connection: AcpConnection, failure: ModelFailure) -> Outcome | None:
        """Say why the turn is silent, since agents try again for minutes without a word."""
        error = describe_failure(failure)
        if error.code == "provider_unauthorized":
            return Outcome("failed", error)
        if error.retryable and failure.call > self._reported_call:
            self._reported_call = failure.call
            await connection.record(
                d.note(p.Retrying(error.code, message=error.detail), turn_id=self.writer.turn.id)
            )
        return None

    async def _interrupt(self, connection: AcpConnection) -> None:
        self._require_prompt_stop(connection)
        if not self.writer.turn.interrupt_sent:
            await connection.send_cancel()
        await cancel_calls(connection)
