"""Looks at a workspace that the agent has left. Whatever runs its code runs in the sandbox."""

import asyncio
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from turnkeeper.api.options import Options
from turnkeeper.codex.launch import plan_launch
from turnkeeper.evals.scenario import CommandCheck
from turnkeeper.evals.scoring.scorer import CheckRun
from turnkeeper.evals.sources import walk_files
from turnkeeper.evals.suite import Case
from turnkeeper.evals.trial_dirs import clear_path
from turnkeeper.files import remove_tree
from turnkeeper.ids import new_id
from turnkeeper.runtime.commands import run_sandboxed
from turnkeeper.settings import Settings
from turnkeeper.workspace.git import Git, join_paths, split_paths


def read_texts(workspace: Path, names: Iterable[str], limit: int) -> dict[str, str | None]:
    """Read files of the workspace.

    None for what is no file inside the workspace: a link could lead to the scenario's own answer.
    """
    texts: dict[str, str | None] = {name: None for name in names if os.path.lexists(workspace / name)}
    for name in texts:
        path = Path(os.path.realpath(workspace / name))
        if path.is_relative_to(workspace) and os.path.isfile(path) and os.access(path, os.R_OK):
            with path.open("rb") as file:
                texts[name] = file.read(limit).decode(errors="replace")
    return texts


def drop_ignored(workspace: Path, edited: dict[str, str]) -> dict[str, str]:
    """Drop the files that git ignores, as a session's checkpoints do."""
    git = Git(workspace, workspace / ".git")
    ignored = split_paths(git.attempt("check-ignore", "-z", "--stdin", input=join_paths(edited)).stdout)
    return {path: edited[path] for path in sorted(edited.keys() - ignored)}


def _copy_over(source: Path, workspace: Path) -> None:
    for file in map(Path, walk_files(source)):
        shutil.copy(file, clear_path(workspace, file.relative_to(source)), follow_symlinks=False)


async def run_check(
    settings: Settings, case: Case, check: CommandCheck, workspace: Path, options: Options
) -> CheckRun:
    if check.files:
        await asyncio.to_thread(_copy_over, case.path(check.files), workspace)
    launch = plan_launch(settings, new_id("check"), workspace, options)
    ran = await run_sandboxed(settings, launch, check.run, check.seconds)
    remove_tree(launch.sandbox.temporary.parent)
    return CheckRun(check.run, ran.exit_code, ran.tail)
