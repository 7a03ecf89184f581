"""Looks at a workspace that the agent has left. Whatever runs its code runs in the sandbox."""

import asyncio
import os
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path

from turnkeeper.evals.oneshot import one_shot
from turnkeeper.evals.quarters import cleared
from turnkeeper.evals.scenario import CommandCheck
from turnkeeper.evals.scorer import CheckRun
from turnkeeper.evals.sources import files_under
from turnkeeper.evals.suite import Case
from turnkeeper.protocol.errors import TurnkeeperError
from turnkeeper.protocol.options import Options
from turnkeeper.settings import Settings
from turnkeeper.workspace.git import Git, join_paths, split_paths

_SHOWN_LINES = 40


def read_texts(workspace: Path, names: Iterable[str], limit: int) -> dict[str, str]:
    """Of those that are files inside the workspace: a link could lead to the scenario's own answer."""
    texts = {}
    for name in names:
        path = Path(os.path.realpath(workspace / name))
        if path.is_relative_to(workspace) and path.is_file():
            with path.open("rb") as file:
                texts[name] = file.read(limit).decode(errors="replace")
    return texts


def without_ignored(workspace: Path, edited: dict[str, str]) -> dict[str, str]:
    """As a session's checkpoints see them."""
    git = Git(workspace, workspace / ".git", ours=True)
    ignored = split_paths(git.attempt("check-ignore", "-z", "--stdin", input=join_paths(edited)).stdout)
    return {path: edited[path] for path in sorted(edited.keys() - ignored)}


def _lay_over(source: Path, workspace: Path) -> None:
    for file in files_under(source):
        shutil.copy(file, cleared(workspace, file.relative_to(source)), follow_symlinks=False)


async def run_check(
    settings: Settings, case: Case, check: CommandCheck, workspace: Path, options: Options
) -> CheckRun:
    if check.files:
        await asyncio.to_thread(_lay_over, case.path(check.files), workspace)
    # A sandbox that cannot start exits with 1, as a failed check does.
    started = secrets.token_hex(8)
    async with one_shot(settings, workspace, options) as codex:
        exit_code = await codex.run(
            *("sandbox", "--permission-profile", codex.home.profile, "--"),
            *("/bin/sh", "-c", f'echo {started}; exec /bin/sh -c "$0" 2>&1', check.run),
            settings={},
            seconds=check.seconds,
            cap=case.scenario.budget.output_bytes,
        )
        first, *lines = codex.home.spool.read_bytes().decode(errors="replace").splitlines() or [""]
        if first != started:
            detail = f"The check `{check.run}` did not start. {codex.home.stderr_tail()}"
            raise TurnkeeperError.of("sandbox_unavailable", detail)
    return CheckRun(check.run, exit_code, "\n".join(lines[-_SHOWN_LINES:]))
