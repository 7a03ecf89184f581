"""Runs the user's tests. They are code that the agent could write, so they run in its sandbox."""

from pathlib import Path

import msgspec

from turnkeeper.api.handoff import Check, CheckResult
from turnkeeper.api.options import Options
from turnkeeper.codex.launch import plan_launch
from turnkeeper.codex.run_command import run_command
from turnkeeper.sandbox.gateway.control import stop_gateway
from turnkeeper.settings import Settings


def run_check(
    settings: Settings, staging: Path, workspace: Path, options: Options, check: Check
) -> CheckResult:
    """Run a check in the session's sandbox.

    It leaves files only in `staging` and the workspace. The result is not redacted.
    """
    if check.shell is not None:
        options = msgspec.structs.replace(options, shell=check.shell)
    launch = plan_launch(settings, "check", workspace, options, needs_model=False, folder=staging)
    try:
        ran = run_command(staging / "homes", launch, check.command, check.timeout)
    finally:
        stop_gateway(staging / "sandboxes")
    return CheckResult(check.command, ran.exit_code, ran.tail)
