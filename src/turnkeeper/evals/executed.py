"""Runs a trial's one turn through `codex exec --json`."""

import asyncio
from pathlib import Path

import msgspec

from turnkeeper.evals.conduct import Conduct, malformed, past_cap
from turnkeeper.evals.history import read_histories
from turnkeeper.evals.oneshot import one_shot
from turnkeeper.evals.proxy import out_of_time
from turnkeeper.evals.scenario import Scenario
from turnkeeper.evals.violations import Violation
from turnkeeper.protocol.errors import TurnkeeperError
from turnkeeper.protocol.frames import UNREADABLE
from turnkeeper.protocol.options import Options
from turnkeeper.replay.rebuild import rebuild
from turnkeeper.settings import Settings


class _Typed(msgspec.Struct):
    type: str


async def run_executed(settings: Settings, scenario: Scenario, workspace: Path, options: Options) -> Conduct:
    budget, conduct = scenario.budget, Conduct()
    async with one_shot(settings, workspace, options) as codex:
        home, launch = codex.home, codex.launch
        if home.skills:
            (home.codex_home / "skills").symlink_to(home.skills)
        chosen = {
            "default_permissions": home.profile,
            "model": options.model,
            "model_reasoning_effort": options.effort,
            "developer_instructions": options.instructions,
        }
        exit_code = await codex.run(
            *("exec", "--json", "--skip-git-repo-check", *launch.program.arguments, "-"),
            settings={key: value for key, value in chosen.items() if value},
            input=scenario.task,
            seconds=budget.seconds,
            cap=budget.output_bytes,
        )
        too_long, last_words = codex.size() > budget.output_bytes, home.stderr_tail()
        lines = home.spool.read_bytes().splitlines()
        conduct.histories = await asyncio.to_thread(read_histories, launch.rollouts)
    if too_long or exit_code is None:
        conduct.violations.append(past_cap(budget) if too_long else out_of_time(budget))
    elif not lines:
        raise TurnkeeperError.of("codex_failed", f"`codex exec` exited with {exit_code}. {last_words}")
    # A Codex that we stopped may have been in the middle of its last line.
    conduct.violations += map(malformed, filter(_is_malformed, lines[: -1 if exit_code is None else None]))
    if lines:
        conduct.events = [event.as_event() for event in rebuild(lines, source="codex exec")[0]]
    failed = any(ending.data["status"] == "failed" for ending in conduct.endings)
    if exit_code is not None and exit_code != int(failed):
        conduct.violations.append(
            Violation("bad_exit", f"`codex exec` exited with {exit_code}. {last_words}")
        )
    return conduct


def _is_malformed(line: bytes) -> bool:
    try:
        msgspec.json.decode(line, type=_Typed)
    except UNREADABLE:
        return True
    return False
