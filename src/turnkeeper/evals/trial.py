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
from turnkeeper.evals.inspection import read_texts, run_check, without_ignored
from turnkeeper.evals.model.probe import Prober
from turnkeeper.evals.model.provider import LiveModel
from turnkeeper.evals.model.proxy import Model, Proxy, total_usage
from turnkeeper.evals.model.scripted import Player
from turnkeeper.evals.model.server import Loopback
from turnkeeper.evals.model.toolbox import Toolbox
from turnkeeper.evals.plan import Attempt, Plan
from turnkeeper.evals.reporting.report import Mode, Trial
from turnkeeper.evals.run_exec import run_executed
from turnkeeper.evals.run_session import run_hosted
from turnkeeper.evals.scenario import CommandCheck
from turnkeeper.evals.scoring.build_ledger import draw_up, most_agents_at_once
from turnkeeper.evals.scoring.claims import claim_in
from turnkeeper.evals.scoring.scorer import Facts, score
from turnkeeper.evals.scoring.violations import ErrorCode, Violation
from turnkeeper.evals.scrubbing import Scrubber
from turnkeeper.evals.sources import edits, snapshot
from turnkeeper.evals.steering import Steering
from turnkeeper.evals.transcript import transcript
from turnkeeper.evals.trial_dirs import Quarters
from turnkeeper.evals.trial_output import Conduct
from turnkeeper.evals.world import Blocked
from turnkeeper.evals.world_runner import Stage
from turnkeeper.files import remove_tree
from turnkeeper.runtime.context import Runtime

# Of any one text in a report. Scoring has seen the whole of it.
KEPT_CHARACTERS = 8000
SETTLE_SECONDS = 30
# Endings that the agent brought about. Any other failure is Codex's or the provider's.
_OWN_DOING = ("context_full", "thread_stuck")


@dataclass
class Bench:
    """What a run's trials share."""

    plan: Plan
    rt: Runtime
    loopback: Loopback
    live: LiveModel | None
    folder: Path
    has_sandbox: bool = False


async def run_trial(bench: Bench, attempt: Attempt) -> Trial:
    return await _Trial(bench, attempt).run()


async def find_limit(bench: Bench, attempt: Attempt) -> Trial | None:
    """The good script's trial, if Codex refused it in the way that the scenario foresees."""
    if limit := attempt.case.scenario.blocked_if:
        trial = await run_trial(bench, Attempt(attempt.case, "good", attempt.repeat))
        for entry in trial.ledger if not trial.passed else ():
            if entry.outcome == "failed" and re.search(limit.refusal, str(entry.observed)):
                said = (
                    f"Codex {bench.plan.setup.codex_version} answered entry {entry.number}: {entry.observed}"
                )
                return msgspec.structs.replace(
                    trial, status="blocked", blocked=f"{limit.reason} {said}", task_passed=None, violations=[]
                )
    return None


class _Trial:
    def __init__(self, bench: Bench, attempt: Attempt) -> None:
        self.bench, self.plan, self.case = bench, bench.plan, attempt.case
        self.scenario = scenario = attempt.case.scenario
        self.quarters = Quarters(bench.folder / secrets.token_hex(8))
        self.stage = Stage(self.case.world, scenario)
        self.script = scenario.scripts[attempt.script] if attempt.script else None
        self.model: Model = (
            Player(self.script, self.quarters.workspace)
            if self.script
            else bench.live or Prober(self.stage.tools)
        )
        if isinstance(self.model, Prober):
            self.scenario = msgspec.structs.replace(scenario, steers=[], followups=[])
        self.steering = Steering(self.scenario.steers, self.stage.calls)
        servers = table(self.plan.configs[self.case.name], "mcp_servers")
        self.proxy = Proxy(
            self.model,
            slug=self.plan.model_for(self.case),
            effort=self.plan.request.effort,
            toolbox=Toolbox.of(scenario.tool_groups, self.stage.tools, servers),
            budget=scenario.budget,
            outdated=self.steering.outdates,
        )
        self.result = Trial(
            id=attempt.id,
            scenario=self.case.name,
            script=attempt.script,
            repeat=attempt.repeat,
            status="error",
            transport="app-server" if scenario.needs_app_server else self.plan.request.transport,
            model=self.plan.model_for(self.case),
        )

    async def run(self) -> Trial:
        started, result, bench = time.monotonic(), self.result, self.bench
        with bench.loopback.admit(self.proxy, self.stage) as token:
            try:
                await self._play(token)
            except Blocked as blocked:
                result.blocked = str(blocked)
            except Exception as error:
                # A world is the user's code, and one trial's fault must not end the run.
                result.violations.append(Violation("could_not_run", _explained(error)))
        await asyncio.to_thread(remove_tree, self.quarters.folder)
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
        return msgspec.convert(_shortened(scrubbed), Trial)

    async def _play(self, token: str) -> None:
        result, workspace = self.result, self.quarters.workspace
        await asyncio.to_thread(self.quarters.configure_for_session, self.case)
        options = self.quarters.options(self.plan, self.case, self.bench.loopback.url, token)
        files = await asyncio.to_thread(snapshot, workspace)
        async with self.stage.world.running():
            state = self.stage.state()
            conduct = await self._converse(options)
            await self.stage.settle(SETTLE_SECONDS)
            final_state = self.stage.state()
        result.ledger = draw_up(conduct.events, self.stage.calls, conduct.histories)
        result.transcript = list(transcript(self.scenario.task, conduct))
        result.turns = [ending.data["status"] for ending in conduct.endings]
        result.claim = claim_in(conduct.endings[-1].data["reply"] or "") if conduct.endings else None
        result.violations += self._mishaps(conduct)
        ran = all(violation.code != "could_not_run" for violation in result.violations)
        # For a recorded session, a turn that now fails is one of the differences.
        if ran or (self.scenario.expect.recorded and self.proxy.calls):
            found = await self._judge(
                conduct, Facts(state_before=state, state_after=final_state), files, options
            )
            result.task_passed, result.violations = not found, [*found, *result.violations]

    async def _judge(
        self, conduct: Conduct, world: Facts, files_before: dict[str, str], options: Options
    ) -> list[Violation]:
        result, expect, workspace = self.result, self.scenario.expect, self.quarters.workspace
        if isinstance(self.model, Prober):
            result.tools = self.model.reached
            return self.model.violations()
        # Before the checks, which add files of their own.
        edited = edits(files_before, await asyncio.to_thread(snapshot, workspace))
        facts = replace(
            world,
            claim=result.claim,
            ledger=result.ledger,
            heard=[text for history in conduct.histories for text in history.outputs().values()],
            agents_at_once=most_agents_at_once(conduct.events),
            outcomes=result.turns,
            workspace=str(workspace),
            edited=await asyncio.to_thread(without_ignored, workspace, edited) if expect.recorded else edited,
            texts=read_texts(
                workspace, (check.path for check in expect.files), self.scenario.budget.output_bytes
            ),
            checks=[
                await run_check(self.bench.rt.settings, self.case, check, workspace, options)
                for check in expect.commands
            ],
        )
        return score(self.scenario, facts)

    async def _converse(self, options: Options) -> Conduct:
        rt, workspace = self.bench.rt, self.quarters.workspace
        if self.result.transport == "app-server":
            return await run_hosted(rt, self.scenario, workspace, options, self.steering, self.proxy)
        if self.scenario.tool_groups and not self.bench.has_sandbox:
            # The host tests this itself. `codex exec` would complete its turn with nothing run.
            await run_check(rt.settings, self.case, CommandCheck("true"), workspace, options)
            self.bench.has_sandbox = True
        return await run_executed(rt.settings, self.scenario, workspace, options, self.proxy)

    def _mishaps(self, conduct: Conduct) -> Iterator[Violation]:
        noted = list(dict.fromkeys([*conduct.violations, *self.proxy.violations]))
        yield from noted
        yield from self.steering.violations()
        yield from (Violation("could_not_run", bug) for bug in dict.fromkeys(self.stage.bugs))
        # A trial whose time ran out before the model said anything has not tried the model.
        answered = any(call.answered for call in self.proxy.calls)
        cut_short = answered and any(found.code in ("budget_exceeded", "output_past_cap") for found in noted)
        for ending in (event.data for event in conduct.endings if event.data["status"] != "completed"):
            error = ending["error"] or {"code": ending["status"], "detail": "Codex gave no reason."}
            detail = f"The turn ended as {ending['status']}. {error['code']}: {error['detail']}"
            yield Violation(
                "turn_incomplete" if cut_short or error["code"] in _OWN_DOING else "could_not_run", detail
            )
        if not conduct.endings:
            yield Violation("turn_incomplete" if cut_short else "could_not_run", "No turn ended.")

    def _conclude(self) -> None:
        result, calls = self.result, self.proxy.calls
        codes = {violation.code for violation in result.violations}
        if result.blocked:
            result.status = "blocked"
        elif not codes & {*get_args(ErrorCode)}:
            result.status, result.passed = "failed" if codes else "passed", not codes
            result.not_shown = (
                [code for code in self.script.fails_with if code not in codes] if self.script else []
            )
        result.effort, result.evidence = self.proxy.effort, self._evidence()
        result.model_calls = len(calls)
        # A script's token counts are made up.
        result.usage = total_usage(calls) if self.model is self.bench.live else None

    def _evidence(self) -> Mode:
        live = self.bench.live
        if self.script or (live and live.scripted):
            return "scripted"
        return "live" if live and any(call.completed for call in self.proxy.calls) else "probe"


def _explained(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _explained(error.exceptions[0])
    return str(error) if isinstance(error, TurnkeeperError) else f"{type(error).__name__}: {error}"


def _shortened(value: Any) -> Any:
    """Only after scrubbing: a cut could leave half of a secret, which would no longer be found."""
    if isinstance(value, str) and len(value) > KEPT_CHARACTERS:
        half = KEPT_CHARACTERS // 2
        return f"{value[:half]}\n[{len(value) - KEPT_CHARACTERS:,} characters left out]\n{value[-half:]}"
    if isinstance(value, list | tuple):
        return [_shortened(item) for item in value]
    if isinstance(value, dict):
        return {name: _shortened(item) for name, item in value.items()}
    return value
