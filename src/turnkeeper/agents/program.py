"""Finds an agent's program, and the files that a sandbox must show for it to run."""

import os
import shutil
from pathlib import Path

from turnkeeper.agents.base import Agent
from turnkeeper.agents.user_files import read_json
from turnkeeper.api.errors import TurnkeeperError


def find_program(agent: Agent, search_path: str) -> Path:
    assert agent.settings.command
    name = agent.settings.command[0]
    if found := shutil.which(name, path=search_path):
        return Path(found).absolute()
    hint = f"Install it, or correct `command` under [agents.{agent.name}]."
    raise TurnkeeperError.of(
        "agent_not_found",
        f"{agent.title} is not installed: there is no program `{name}`.",
        hint=f"Run `{agent.install}`." if agent.install else hint,
    )


def read_version(program: Path) -> str:
    """Return the version of a program's npm package or, for any other program, its size."""
    real = program.resolve()
    manifests = (read_json(folder / "package.json") for folder in real.parents if _find_node_modules(folder))
    return next(
        (str(each["version"]) for each in manifests if "version" in each), f"{real.stat().st_size} bytes"
    )


def list_program_files(command: list[str], search_path: str) -> list[Path]:
    """List the files that a command names, with their npm packages and the Node.js that runs those."""
    files = [Path(word) for word in command if os.path.isabs(word) and os.path.isfile(word)]
    # The outermost, since a package's dependencies may lie beside it.
    packages = [top for path in files if (top := _find_node_modules(path.resolve()))]
    if packages and (node := shutil.which("node", path=search_path)):
        files.append(Path(node))
    return [*files, *packages]


def _find_node_modules(path: Path) -> Path | None:
    return next((folder for folder in reversed(path.parents) if folder.name == "node_modules"), None)
