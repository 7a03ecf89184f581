"""Runs a trial's turns as a session, on the same host that serves any other."""

import asyncio
import contextlib
import re
from pathlib import Path

from turnkeeper.api import payloads as p
from turnkeeper.api.errors import UNREADABLE, TurnkeeperError
from turnkeeper.api.events import decode_events
from turnkeeper.api.options import CODEX, Options, option_fields
from turnkeeper.api.sessions import NewSession, NewSteer, NewTurn, Verdict
from turnkeeper.evals.history import read_histories
from turnkeeper.evals.model.proxy import START_SECONDS, Proxy
from turnkeeper.evals.scenario import Scenario
from turnkeeper.evals.scoring.violations import Violation
from turnkeeper.evals.steering import Steering
from turnkeeper.evals.trial_output import TrialOutput, malformed, past_cap
from turnkeeper.journal.codex import approvals
from turnkeeper.journal.decisions import AgentStopped
from turnkeeper.journal.jsonrpc import decode_frame
from turnkeeper.journal.records import DECIDED, RECEIVED, decode_decision
from turnkeeper.runtime import reading
from turnkeeper.runtime.context import Runtime
from turnkeeper.sessions import lifecycle, turns
from turnkeeper.store.queries import StoredSession

# For sub-agents that are still at work when the last turn ends. What they do counts.
STRAGGLER_SECONDS = 30
# Codex can report the end of a command after that of the turn which saw it end.
LATE_REPORT_SECONDS = 3


async def run_hosted(
    rt: Runtime, scenario: Scenario, workspace: Path, options: Options, steering: Steering, proxy: Proxy
) -> TrialOutput:
    session = await lifecycle.create(rt, NewSession(workspace=str(workspace), **option_fields(options)))
    output = await _SimulatedUser(rt, session, scenario).attend(steering, proxy)
    await lifecycle.close(rt, session)
    async for batch in rt.journal.batches(session.id):
        output.events += batch.events()
        if options.agent == CODEX:
            output.violations += filter(None, map(_find_violation, batch.records()))
    if options.agent == CODEX:
        output.histories = await asyncio.to_thread(read_histories, rt.settings.rollouts(session.id))
    await lifecycle.remove(rt, session)
    return output


def _find_violation(record: bytes) -> Violation | None:
    mark = record[:1]
    body = record[1:]
    if mark == DECIDED:
        decision = decode_decision(body)
        if isinstance(decision, AgentStopped) and decision.reason.startswith("Codex exited"):
            return Violation("bad_exit", decision.reason)
    elif mark == RECEIVED:
        try:
            frame = decode_frame(body)
        except UNREADABLE:
            return malformed(body)
        if frame.id is None and frame.method is None:
            return malformed(body)
        if frame.id is not None and frame.method not in (None, *approvals.KINDS):
            return Violation("unexpected_request", f"Codex sent the request {frame.method}.")
    return None


class _SimulatedUser:
    """Plays the person: gives the tasks, steers, and answers approvals."""

    def __init__(self, rt: Runtime, session: StoredSession, scenario: Scenario) -> None:
        self._rt = rt
        self._session = session
        self._scenario = scenario
        self._output = TrialOutput()
        self._endings: asyncio.Queue[str] = asyncio.Queue()
        self._commands: set[str] = set()
        self._no_commands = asyncio.Event()

    async def attend(self, steering: Steering, proxy: Proxy) -> TrialOutput:
        jobs = (self._give_tasks(steering), self._watch(), self._steer(steering), proxy.run_out_of_time())
        async with asyncio.TaskGroup() as tasks:
            running = [tasks.create_task(job) for job in jobs]
            await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for task in running:
                task.cancel()
        return self._output

    async def _give_tasks(self, steering: Steering) -> None:
        scenario = self._scenario
        rt = self._rt
        # The budget ends a silent turn, so this must not end it first.
        patience = scenario.budget.seconds + START_SECONDS
        for number, prompt in enumerate((scenario.task, *scenario.followups), 1):
            steering.turn = number
            await turns.submit(rt, self._session, NewTurn(input=prompt, idle_timeout=patience))
            if await self._endings.get() != "completed":
                return
        await reading.wait_for_state(
            rt, self._session.id, lambda state: not state.agent.subagents, STRAGGLER_SECONDS
        )
        with contextlib.suppress(TimeoutError):
            if self._commands:
                await asyncio.wait_for(self._no_commands.wait(), LATE_REPORT_SECONDS)

    async def _watch(self) -> None:
        """Follow the session's events, and return once its output is past the cap."""
        size = 0
        async with contextlib.aclosing(reading.follow(self._rt, self._session.id, 0)) as batches:
            async for batch in batches:
                lines = b"\n".join(line for _, line in batch)
                if (size := size + len(lines)) > self._scenario.budget.output_bytes:
                    self._output.violations.append(past_cap(self._scenario.budget))
                    return
                for event in decode_events(lines):
                    match payload := event.payload:
                        case p.TurnEnded():
                            self._endings.put_nowait(payload.status)
                        case p.ApprovalRequested():
                            await self._answer(payload)
                        case p.ToolCall(kind="command"):
                            self._track(payload)

    def _track(self, command: p.ToolCall) -> None:
        if isinstance(command, p.ToolStarted):
            self._commands.add(command.item_id)
        else:
            self._commands.discard(command.item_id)
        (self._no_commands.clear if self._commands else self._no_commands.set)()

    async def _answer(self, asked: p.ApprovalRequested) -> None:
        summary = asked.summary
        # Another agent asks before it uses the very tools that it was given. No answer widens its sandbox.
        if self._session.options.agent != CODEX and asked.kind != "network":
            if asked.needs_person:
                session = await self._rt.queries.session(self._session.id)
                await turns.answer(self._rt, session, asked.id, Verdict(decision="approve", by="scenario"))
            return
        rule = next((rule for rule in self._scenario.approvals if re.search(rule.match, summary)), None)
        if rule is None:
            self._unexpected(f"No approval rule fits {summary!r}, so it was denied.")
        if not asked.needs_person:
            return
        session = await self._rt.queries.session(self._session.id)
        denial = Verdict(decision="deny", by="scenario")
        verdict = Verdict(decision=rule.decision, answers=rule.answers, by="scenario") if rule else denial
        for answer in (verdict, denial):
            try:
                await turns.answer(self._rt, session, asked.id, answer)
            except TurnkeeperError as error:
                if error.code != "approval_not_found":
                    self._unexpected(f"The rule for {summary!r} does not answer it: {error.problem.detail}")
                    continue
            return

    def _unexpected(self, detail: str) -> None:
        self._output.violations.append(Violation("unexpected_request", detail))

    async def _steer(self, steering: Steering) -> None:
        while steer := await steering.due.get():
            # If the turn has ended, `steering` reports the steer as undelivered.
            with contextlib.suppress(TurnkeeperError):
                await turns.steer(self._rt, self._session, NewSteer(input=steer.text))
