"""Codex's own terminal interface, with a session's config, sandbox and thread."""

import shutil
from pathlib import Path

from turnkeeper.codex.home import Home
from turnkeeper.codex.hooks import build_hook_variables
from turnkeeper.codex.launch import Launch
from turnkeeper.codex.process import codex_command
from turnkeeper.codex.trusted_path import tools_folder


def create_terminal_home(homes: Path, launch: Launch) -> Home:
    home = Home.create(homes, launch.program)
    home.configure_standalone(launch)
    # "Don't ask again" appends a rule, which through the link would land in the user's own home.
    rules = home.codex_home / "rules"
    if rules.is_symlink():
        users = rules.resolve()
        rules.unlink()
        shutil.copytree(users, rules, ignore_dangling_symlinks=True)
    return home


def build_terminal_variables(launch: Launch, home: Home) -> dict[str, str]:
    """Return what the terminal's Codex needs beside the caller's own variables."""
    environment = home.environment(launch.program)
    ours = {name: environment[name] for name in (*home.marker, "CODEX_HOME", "PATH")}
    if launch.sandbox.permissions == "full-access":
        return ours
    return ours | build_hook_variables(tools_folder(home.folder.parent), launch.variables["SHELL"])


def build_terminal_command(launch: Launch, home: Home, thread_id: str | None, *, fork: bool) -> list[str]:
    thread = launch.thread
    subcommand = ["fork" if fork else "resume", thread_id] if thread_id else []
    return codex_command(
        launch.program,
        # Without --no-daemon it starts a shared server that outlives it.
        [*subcommand, "--no-daemon", "--cd", thread["cwd"]],
        launch.program.arguments,
        default_permissions=home.profile_for(launch),
        approval_policy=thread["approvalPolicy"],
        model=thread["model"],
        model_provider=thread["modelProvider"],
        model_reasoning_effort=launch.effort,
        developer_instructions=thread["developerInstructions"],
    )
