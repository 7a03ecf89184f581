"""Runs one turn on Codex. It acts on the journaled state alone, so it can begin at any point."""

import asyncio
import contextlib
import time
from dataclasses import replace
from pathlib import Path

from turnkeeper import clock
from turnkeeper.actions.library import load_granted_actions
from turnkeeper.api.errors import TurnkeeperError, problem
from turnkeeper.api.sessions import NewTurn, has_images
from turnkeeper.codex.db_templates import save_templates
from turnkeeper.codex.launch import plan_launch
from turnkeeper.codex.rollouts import UnreportedUsageReader
from turnkeeper.journal import decisions as d
from turnkeeper.journal.state import Outcome
from turnkeeper.runners.agent.connection import Refused
from turnkeeper.runners.agent.network import renew_rules, settle_hosts
from turnkeeper.runners.agent.timeouts import find_timeout
from turnkeeper.runners.agent.turn import AgentTurn
from turnkeeper.runners.codex.connection import CodexConnection, Unparsed
from turnkeeper.runners.codex.images import remove_rejected_images, report_omitted_images
from turnkeeper.runners.codex.params import build_turn_request, to_codex_input
from turnkeeper.runners.codex.requests import answer_calls, judge_questions
from turnkeeper.runners.codex.rollout_recovery import POLL_SECONDS, RolloutFollower, flush_rollout
from turnkeeper.runners.codex.supervisor import Supervisor
from turnkeeper.runtime.budgets import TokenBudget
from turnkeeper.sandbox.write_gate import WriteGate
from turnkeeper.settings import Settings
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.git import Repository
from turnkeeper.workspace.private_git.refs import OWN
from turnkeeper.workspace.snapshot.status import resolve_commit


def require_revision(workspace: Path, revision: str) -> None:
    """Refuse an unknown revision. Codex would review what the model made of it, and call that completed."""
    repository = Repository.find(workspace)
    # The second is a branch that only a worktree's sandbox has.
    names = (revision, f"{OWN}heads/{revision}")
    if (
        "\0" in revision
        or repository is None
        or not any(resolve_commit(repository.git(), name) for name in names)
    ):
        raise TurnkeeperError.of("invalid_request", f"{workspace} has no branch or commit {revision!r}.")


USAGE_POLL = 0.5


class CodexTurn(AgentTurn[CodexConnection]):
    """Sends a turn to Codex unless that has been done, and follows it to its outcome."""

    supervisor: Supervisor

    def __init__(
        self, supervisor: Supervisor, settings: Settings, budget: TokenBudget, accepted: d.TurnAccepted
    ) -> None:
        super().__init__(supervisor, settings, budget, accepted)
        self._has_images = has_images(self.request.input)
        self._unreported = UnreportedUsageReader(
            settings.rollouts(self.writer.id), self.writer.turn.started_at
        )
        self._counted_at = 0.0

    async def run(self) -> Outcome:
        """Return the outcome, once Codex is done with the turn and its rollout is on disk."""
        writer = self.writer
        outcome = await self._run_to_outcome()
        await self._count_unreported_usage()
        if outcome.status == "completed":
            await judge_questions(writer, self.settings)
        rollouts = self.settings.rollouts(writer.id)
        if self._has_images and (connection := self.supervisor.connection):
            await report_omitted_images(connection, rollouts)
        outcome = await remove_rejected_images(self.supervisor, rollouts, outcome)
        await self._secure_conversation()
        if outcome.status == "completed" and (connection := self.supervisor.connection) and connection.launch:
            binary = connection.launch.program.binary
            await asyncio.to_thread(save_templates, self.settings.homes, binary, connection.home.codex_home)
        return outcome

    def _never_began(self, error: TurnkeeperError) -> bool:
        return isinstance(error, Unparsed) and self.writer.turn.codex_id is None

    def _find_gate(self) -> WriteGate | None:
        connection = self.supervisor.connection
        # Their tools can write from outside the sandbox.
        if connection is None or self.writer.state.agent.has_mcp_servers or self.writer.options.actions:
            return None
        return connection.home.sandbox.gate

    async def _send(self) -> Outcome | None:
        writer = self.writer
        if refusal := await self._find_refusal():
            return refusal
        if (review := self.accepted.review) and (revision := review.base or review.commit):
            await in_thread(require_revision, writer.workspace, revision)
        connection = await self._wake()
        if writer.turn.stop:
            return writer.turn.stop
        method, params = build_turn_request(self.accepted, writer.turn)
        await connection.post(method, threadId=writer.state.agent.thread_id, **params)
        return None

    async def _prepare_connection(self) -> CodexConnection:
        writer = self.writer
        launch = plan_launch(self.settings, writer.id, writer.workspace, writer.options)
        tools = [action.tool for action in load_granted_actions(self.settings, writer.options.actions)]
        connection = await self.supervisor.ensure_started(replace(launch, tools=tools) if tools else launch)
        renew_rules(connection, launch.network_rules)
        codex = writer.state.agent
        notes = writer.state.untold
        if len(notes) > codex.told:
            await connection.tell(codex.thread_id, *notes[codex.told :])
            await connection.record(d.Told(len(notes)))
        return connection

    async def _follow(self) -> Outcome:
        writer = self.writer
        connection = self.supervisor.connection
        follower = None
        while connection:
            alive = connection.alive()
            await connection.read_output()
            if self._checkpoint and self._checkpoint.done():
                await self._finish_checkpoint()
            if alive and connection.write_failure:
                follower = follower or RolloutFollower(connection, self.settings)
                await follower.poll()
            if writer.turn.outcome:
                if alive and writer.turn.stop:
                    await self._end_leftovers(connection)
                if alive:
                    await flush_rollout(connection, self.settings)
                    await settle_hosts(connection, self.settings)
                    await self.supervisor.check_limits(at_end=True)
                if writer.turn.outcome:
                    return writer.turn.outcome
            if not alive:
                raise TurnkeeperError.of(
                    "codex_died", connection.exit_message("Codex exited during the turn.")
                )
            await self.supervisor.check_limits()
            if follower:
                await self._check_limits(connection)
                await writer.wait_for_change(POLL_SECONDS)
                continue
            connection.require_working()
            if writer.turn.stop:
                await self._interrupt(connection)
            else:
                await answer_calls(connection, self.settings)
                await judge_questions(writer, self.settings)
                await self._send_steers(connection)
                await self._check_limits(connection)
            await writer.wait_for_change(connection.poll_interval)
        return writer.turn.outcome or Outcome(
            "lost", problem("codex_died", writer.turn.agent_gone or "Codex is gone.")
        )

    async def _send_steers(self, connection: CodexConnection) -> None:
        writer = self.writer
        for steer_id in list(writer.turn.steers):
            steer = writer.turn.steers.get(steer_id)
            if steer and writer.turn.codex_id and not steer.sent and not writer.turn.outcome:
                key = writer.turn.steer_key(steer_id)
                whole = await writer.unseal(key, NewTurn(input=steer.input))
                self._has_images |= has_images(whole.input)
                await connection.post(
                    "turn/steer",
                    threadId=writer.state.agent.thread_id,
                    expectedTurnId=writer.turn.codex_id,
                    clientUserMessageId=steer_id,
                    input=to_codex_input(whole.input),
                )

    async def _count_unreported_usage(self, unless_within: float = 0) -> None:
        is_review = self.accepted.review is not None
        if (
            not (is_review or self.writer.turn.compacted)
            or time.monotonic() - self._counted_at < unless_within
        ):
            return
        self._counted_at = time.monotonic()
        spent = await asyncio.to_thread(self._unreported.spent)
        uncounted = spent - (self.writer.turn.usage if is_review else self.writer.turn.found_usage)
        if uncounted.total_tokens > 0:
            await self.writer.record(d.UsageFound("reviewer" if is_review else None, uncounted))

    async def _check_limits(self, connection: CodexConnection) -> None:
        await self._count_unreported_usage(unless_within=USAGE_POLL)
        if await self._find_passed_limit() is None:
            return
        # Codex has been known to finish a turn and never say so.
        try:
            thread_id = self.writer.state.agent.thread_id
            await connection.call(
                "thread/turns/list", timeout=self.settings.interrupt_timeout, threadId=thread_id, limit=1
            )
        except TurnkeeperError as error:
            if not isinstance(error, Refused) and error.code != "codex_unresponsive":
                raise
        await connection.flush()
        limit = await self._find_passed_limit()
        if limit and limit.error and not self.writer.turn.outcome:
            await self.writer.record(d.StopRequested(self.writer.turn.id, limit.status, limit.error))

    async def _find_passed_limit(self) -> Outcome | None:
        spent = await self._check_budget()
        writer = self.writer
        return spent or find_timeout(
            writer.state, writer.turn, self.request, self.settings, clock.now(writer.state.clock)
        )

    async def _interrupt(self, connection: CodexConnection) -> None:
        turn = self.writer.turn
        self._require_prompt_stop(connection)
        # Only once: Codex may never answer a second.
        if turn.codex_id and not turn.interrupt_sent and not connection.home.is_renewing_login():
            await connection.post(
                "turn/interrupt", threadId=self.writer.state.agent.thread_id, turnId=turn.codex_id
            )

    async def _end_leftovers(self, connection: CodexConnection) -> None:
        """End the sub-agents and commands that an interrupt leaves running."""
        codex = self.writer.state.agent
        limit = self.settings.interrupt_timeout
        for thread_id, turn_id in codex.subagents.items():
            await connection.post("turn/interrupt", threadId=thread_id, turnId=turn_id)
        for thread in dict.fromkeys((codex.thread_id, *codex.subagents, *codex.token_totals)):
            with contextlib.suppress(Refused):
                await connection.call("thread/backgroundTerminals/clean", timeout=limit, threadId=thread)
