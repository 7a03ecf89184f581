"""Runs a trial's one turn through `codex exec --json`, in the home and sandbox that a session would have."""

import asyncio
from pathlib import Path

import msgspec

from turnkeeper.api.errors import UNREADABLE, TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.codex.home import Home
from turnkeeper.codex.launch import Launch, plan_standalone
from turnkeeper.codex.process import codex_command, discard_homes, spawn_codex
from turnkeeper.evals.history import read_histories
from turnkeeper.evals.model.proxy import Proxy
from turnkeeper.evals.scenario import Budget, Scenario
from turnkeeper.evals.scoring.violations import Violation
from turnkeeper.evals.trial_output import TrialOutput, malformed, past_cap
from turnkeeper.files import remove_tree
from turnkeeper.ids import new_id
from turnkeeper.process.tracking import end_processes
from turnkeeper.replay.rebuild import rebuild
from turnkeeper.settings import Settings

_POLL_SECONDS = 0.02


class _Typed(msgspec.Struct):
    type: str


async def run_executed(
    settings: Settings, scenario: Scenario, workspace: Path, options: Options, proxy: Proxy
) -> TrialOutput:
    name = new_id("exec")
    budget = scenario.budget
    launch = plan_standalone(settings, name, workspace, options)
    home = Home.create(settings.homes, launch.program)
    try:
        home.configure_standalone(launch)
        if home.skills:
            (home.codex_home / "skills").symlink_to(home.skills)
        exit_code = await _exec(home, launch, options, scenario, proxy)
        output = _read_output(home, exit_code, budget)
        output.histories = await asyncio.to_thread(read_histories, launch.rollouts)
        return output
    finally:
        await asyncio.to_thread(discard_homes, [home.folder])
        await asyncio.to_thread(remove_tree, settings.session_folder(name))


async def _exec(home: Home, launch: Launch, options: Options, scenario: Scenario, proxy: Proxy) -> int | None:
    """Run `codex exec`, and return its exit code; None if it was stopped at a limit."""
    program = launch.program
    command = codex_command(
        program,
        ["exec"],
        [*program.arguments, "--json", "--skip-git-repo-check", "-"],
        default_permissions=home.profile_for(launch),
        model=options.model,
        model_reasoning_effort=options.effort,
        developer_instructions=options.instructions,
    )
    (prompt := home.folder / "prompt").write_text(scenario.task, encoding="utf-8")
    with prompt.open("rb") as stdin:
        process = spawn_codex(home, program, command, stdin=stdin, cwd=launch.sandbox.workspace)
    late = asyncio.create_task(proxy.run_out_of_time())
    try:
        while process.poll() is None and not late.done() and not _is_past_cap(home, scenario.budget):
            await asyncio.sleep(_POLL_SECONDS)
        return process.returncode
    finally:
        late.cancel()
        await asyncio.to_thread(end_processes, {home.name})
        await asyncio.to_thread(process.wait)


def _is_past_cap(home: Home, budget: Budget) -> bool:
    return home.spool.stat().st_size > budget.output_bytes


def _read_output(home: Home, exit_code: int | None, budget: Budget) -> TrialOutput:
    output = TrialOutput()
    lines = home.spool.read_bytes().splitlines()
    exited = f"`codex exec` exited with {exit_code}. {home.stderr_tail()}"
    if _is_past_cap(home, budget):
        output.violations.append(past_cap(budget))
    elif exit_code is not None and not lines:
        raise TurnkeeperError.of("codex_failed", exited)
    # A Codex that we stopped may have been in the middle of its last line.
    whole = lines[:-1] if exit_code is None else lines
    output.violations += map(malformed, filter(_is_malformed, whole))
    if lines:
        output.events = [event.as_event() for event in rebuild(lines, source="codex exec")[0]]
    failed = any(ending.status == "failed" for ending in output.endings)
    if exit_code not in (None, int(failed)):
        output.violations.append(Violation("bad_exit", exited))
    return output


def _is_malformed(line: bytes) -> bool:
    try:
        msgspec.json.decode(line, type=_Typed)
    except UNREADABLE:
        return True
    return False
