"""One trial, from an empty folder to a verdict."""

import asyncio
import re
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.codex.user_config import table
from turnkeeper.evals.inspection import drop_ignored, read_texts, run_check
from turnkeeper.evals.model.other_agents import AgentPlayer, AgentProxy
from turnkeeper.evals.model.probe import Prober
from turnkeeper.evals.model.provider import LiveModel
from turnkeeper.evals.model.proxy import Model, Proxy, sum_usage
from turnkeeper.evals.model.scripted import Player
from turnkeeper.evals.model.server import Loopback
from turnkeeper.evals.model.toolbox import Toolbox
from turnkeeper.evals.other_agents import explain_unfit
from turnkeeper.evals.plan import Attempt, Plan
from turnkeeper.evals.reporting.report import Mode, Trial
from turnkeeper.evals.run_exec import run_executed
from turnkeeper.evals.run_session import run_hosted
from turnkeeper.evals.scenario import CommandCheck
from turnkeeper.evals.scoring.build_ledger import build_ledger, count_peak_agents
from turnkeeper.evals.scoring.claims import find_claim
from turnkeeper.evals.scoring.scorer import Facts, score
from turnkeeper.evals.scoring.violations import ErrorCode, Violation
from turnkeeper.evals.scrubbing import Scrubber
from turnkeeper.evals.sources import find_edits, snapshot
from turnkeeper.evals.steering import Steering
from turnkeeper.evals.transcript import build_transcript
from turnkeeper.evals.trial_dirs import TrialDirs
from turnkeeper.evals.trial_output import TrialOutput
from turnkeeper.evals.world import Blocked
from turnkeeper.evals.world_runner import WorldRunner
from turnkeeper.files import remove_tree
from turnkeeper.runtime.context import Runtime
from turnkeeper.sandbox.gateway.model_apis import APIS

# Of any one text in a report. Scoring has seen the whole of it.
KEPT_CHARACTERS = 8000
SETTLE_SECONDS = 30
# Endings that the agent brought about. Any other failure is Codex's or the provider's.
_OWN_DOING = ("context_full", "thread_stuck")


@dataclass
class RunContext:
    """What a run's trials share."""

    plan: Plan
    rt: Runtime
    loopback: Loopback
    live: LiveModel | None
    folder: Path
    has_sandbox: bool = False


async def run_trial(context: RunContext, attempt: Attempt) -> Trial:
    return await _Trial(context, attempt).run()


async def find_limit(context: RunContext, attempt: Attempt) -> Trial | None:
    """Return the good script's trial, if Codex refused it in the way that the scenario foresees."""
    if limit := attempt.case.scenario.blocked_if:
        trial = await run_trial(context, Attempt(attempt.case, "good", attempt.repeat))
        for entry in trial.ledger if not trial.passed else ():
            if entry.outcome == "failed" and re.search(limit.refusal, str(entry.observed)):
                version = context.plan.setup.codex_version
                said = f"Codex {version} answered entry {entry.number}: {entry.observed}"
                return msgspec.structs.replace(
                    trial, status="blocked", blocked=f"{limit.reason} {said}", task_passed=None, violations=[]
                )
    return None


class _Trial:
    def __init__(self, context: RunContext, attempt: Attempt) -> None:
        self.context = context
        self.plan = context.plan
        self.case = attempt.case
        self.scenario = scenario = attempt.case.scenario
        self.dirs = TrialDirs(context.folder / secrets.token_hex(8))
        self.world_runner = WorldRunner(self.case.world, scenario)
        self.script = scenario.scripts[attempt.script] if attempt.script else None
        self.model: Model = (
            (AgentPlayer if self.plan.agent else Player)(self.script, self.dirs.workspace)
            if self.script
            else context.live or Prober(self.world_runner.tools)
        )
        if isinstance(self.model, Prober):
            self.scenario = msgspec.structs.replace(scenario, steers=[], followups=[])
        self.steering = Steering(self.scenario.steers, self.world_runner.calls)
        self.proxy = self._build_proxy()
        self.result = Trial(
            id=attempt.id,
            scenario=self.case.name,
            script=attempt.script,
            repeat=attempt.repeat,
            status="error",
            transport="app-server" if scenario.needs_app_server else self.plan.request.transport,
            model=self.plan.model_for(self.case),
        )

    def _build_proxy(self) -> Proxy:
        scenario = self.scenario
        slug = self.plan.model_for(self.case)
        effort = self.plan.request.effort
        if (agent := self.plan.agent) and (api := agent.settings.api):
            return AgentProxy(self.model, api=APIS[api], slug=slug, effort=effort, scenario=scenario)
        servers = table(self.plan.configs[self.case.name], "mcp_servers")
        return Proxy(
            self.model,
            slug=slug,
            effort=effort,
            toolbox=Toolbox.of(scenario.tool_groups, self.world_runner.tools, servers),
            budget=scenario.budget,
            outdated=self.steering.outdates,
        )

    async def run(self) -> Trial:
        started = time.monotonic()
        result = self.result
        context = self.context
        with context.loopback.admit(self.proxy, self.world_runner) as token:
            try:
                await self._play(token)
            except Blocked as blocked:
                result.blocked = str(blocked)
            except Exception as error:
                # A world is the user's code, and one trial's fault must not end the run.
                result.violations.append(Violation("could_not_run", _explain(error)))
        await asyncio.to_thread(remove_tree, self.dirs.folder)
        changed = await asyncio.to_thread(
            lambda: [*self.case.watched.changed(), *self.plan.harness.changed()]
        )
        result.violations += (
            Violation("sources_changed", f"{path} changed during the run.") for path in changed
        )
        self._conclude()
        result.seconds = round(time.monotonic() - started, 3)
        known = {
            token,
            *self.plan.user.secrets(),
            *(self.plan.provider.secrets if self.plan.provider else ()),
        }
        scrubbed = Scrubber(known).json(msgspec.to_builtins(result))
        return msgspec.convert(_shorten(scrubbed), Trial)

    async def _play(self, token: str) -> None:
        result = self.result
        workspace = self.dirs.workspace
        if self.plan.agent and (reason := explain_unfit(self.plan.agent, self.scenario, self.script)):
            raise Blocked(reason)
        await asyncio.to_thread(self.dirs.configure_for_session, self.case)
        options = self.dirs.options(self.plan, self.case, self.context.loopback.url, token)
        files = await asyncio.to_thread(snapshot, workspace)
        async with self.world_runner.world.running():
            state = self.world_runner.state()
            output = await self._run_turns(options)
            await self.world_runner.settle(SETTLE_SECONDS)
            final_state = self.world_runner.state()
        result.ledger = build_ledger(output.events, self.world_runner.calls, output.histories)
        result.transcript = list(build_transcript(self.scenario.task, output))
        result.turns = [ending.status for ending in output.endings]
        result.claim = find_claim(output.endings[-1].reply or "") if output.endings else None
        result.violations += self._find_run_errors(output)
        ran = all(violation.code != "could_not_run" for violation in result.violations)
        # For a recorded session, a turn that now fails is one of the differences.
        if ran or (self.scenario.expect.recorded and self.proxy.calls):
            found = await self._judge(
                output, Facts(state_before=state, state_after=final_state), files, options
            )
            result.task_passed = not found
            result.violations = [*found, *result.violations]

    async def _judge(
        self, output: TrialOutput, world: Facts, files_before: dict[str, str], options: Options
    ) -> list[Violation]:
        result = self.result
        expect = self.scenario.expect
        workspace = self.dirs.workspace
        if isinstance(self.model, Prober):
            result.tools = self.model.reached
            return self.model.violations()
        # Before the checks, which add files of their own.
        edited = find_edits(files_before, await asyncio.to_thread(snapshot, workspace))
        heard = [text for history in output.histories for text in history.outputs().values()]
        facts = replace(
            world,
            claim=result.claim,
            ledger=result.ledger,
            heard=sorted(self.proxy.heard) if isinstance(self.proxy, AgentProxy) else heard,
            agents_at_once=count_peak_agents(output.events),
            outcomes=result.turns,
            workspace=str(workspace),
            edited=await asyncio.to_thread(drop_ignored, workspace, edited) if expect.recorded else edited,
            texts=read_texts(
                workspace, (check.path for check in expect.files), self.scenario.budget.output_bytes
            ),
            checks=[
                await run_check(self.context.rt.settings, self.case, check, workspace, options)
                for check in expect.commands
            ],
        )
        return score(self.scenario, facts)

    async def _run_turns(self, options: Options) -> TrialOutput:
        rt = self.context.rt
        workspace = self.dirs.workspace
        if self.result.transport == "app-server":
            return await run_hosted(rt, self.scenario, workspace, options, self.steering, self.proxy)
        if self.scenario.tool_groups and not self.context.has_sandbox:
            # The host tests this itself. `codex exec` would complete its turn with nothing run.
            await run_check(rt.settings, self.case, CommandCheck("true"), workspace, options)
            self.context.has_sandbox = True
        return await run_executed(rt.settings, self.scenario, workspace, options, self.proxy)

    def _find_run_errors(self, output: TrialOutput) -> Iterator[Violation]:
        noted = list(dict.fromkeys([*output.violations, *self.proxy.violations]))
        yield from noted
        yield from self.steering.violations()
        yield from (Violation("could_not_run", bug) for bug in dict.fromkeys(self.world_runner.bugs))
        # A trial whose time ran out before the model said anything has not tried the model.
        answered = any(call.answered for call in self.proxy.calls)
        cut_short = answered and any(found.code in ("budget_exceeded", "output_past_cap") for found in noted)
        for ending in output.endings:
            if ending.status == "completed":
                continue
            code = ending.error.code if ending.error else ending.status
            reason = ending.error.detail if ending.error else "Codex gave no reason."
            detail = f"The turn ended as {ending.status}. {code}: {reason}"
            yield Violation("turn_incomplete" if cut_short or code in _OWN_DOING else "could_not_run", detail)
        if not output.endings:
            yield Violation("turn_incomplete" if cut_short else "could_not_run", "No turn ended.")

    def _conclude(self) -> None:
        result = self.result
        calls = self.proxy.calls
        codes = {violation.code for violation in result.violations}
        if result.blocked:
            result.status = "blocked"
        elif not codes & {*get_args(ErrorCode)}:
            result.status = "failed" if codes else "passed"
            result.passed = not codes
            result.not_shown = (
                [code for code in self.script.fails_with if code not in codes] if self.script else []
            )
        result.effort = self.proxy.effort
        result.evidence = self._evidence()
        result.model_calls = len(calls)
        # A script's token counts are made up.
        result.usage = sum_usage(calls) if self.model is self.context.live else None

    def _evidence(self) -> Mode:
        live = self.context.live
        if self.script or (live and live.scripted):
            return "scripted"
        return "live" if live and any(call.completed for call in self.proxy.calls) else "probe"


def _explain(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _explain(error.exceptions[0])
    return str(error) if isinstance(error, TurnkeeperError) else f"{type(error).__name__}: {error}"


def _shorten(value: Any) -> Any:
    """Cut long strings.

    Only after scrubbing: a cut could leave half of a secret, which would no longer be found.
    """
    if isinstance(value, str) and len(value) > KEPT_CHARACTERS:
        half = KEPT_CHARACTERS // 2
        return f"{value[:half]}\n[{len(value) - KEPT_CHARACTERS:,} characters left out]\n{value[-half:]}"
    if isinstance(value, list | tuple):
        return [_shorten(item) for item in value]
    if isinstance(value, dict):
        return {name: _shorten(item) for name, item in value.items()}
    return value
