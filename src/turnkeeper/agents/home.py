"""Writes an agent's home. It is made anew at each start, so nothing that a command left there is obeyed."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from turnkeeper.agents.instructions import read_repository_instructions
from turnkeeper.agents.launch import AgentLaunch
from turnkeeper.codex.skills import write_skills
from turnkeeper.files import remove_tree, write_private


def build_placeholders(launch: AgentLaunch, url: str, dummy_key: str) -> dict[str, str]:
    """Return what `{NAME}` stands for in an agent's settings."""
    return {
        "home": str(launch.home),
        "url": url,
        "key": dummy_key,
        "model": launch.model or "",
        "slug": re.sub(r"[^A-Za-z0-9]", "-", str(launch.sandbox.workspace)),
    }


def fill(text: str, placeholders: Mapping[str, str]) -> str:
    # Not `str.format`, since the text may be JSON.
    return re.sub(r"\{(\w+)\}", lambda found: placeholders.get(found[1], found[0]), text)


def write_home(launch: AgentLaunch, placeholders: Mapping[str, str]) -> list[Path]:
    """Write the home, and return the parts of it that must stay as they are."""
    home = launch.home
    settings = launch.agent.settings
    configuration = launch.configuration
    remove_tree(home)
    for folder in (home, launch.conversation):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    files = configuration.files | {name: fill(text, placeholders) for name, text in settings.files.items()}
    if settings.instructions_file:
        files[settings.instructions_file] = "\n\n".join(
            (launch.instructions, *_read_unseen_instructions(launch))
        )
    for name, text in (files | configuration.state).items():
        write_private(home / name, text.encode(errors="surrogateescape"), durable=False)
    fixed = [home / name for name in files]

    if launch.skills and launch.agent.skills_folder:
        fixed.append(home / launch.agent.skills_folder)
        write_skills(launch.skills, fixed[-1])
    if settings.conversation:
        link = home / fill(settings.conversation, placeholders)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(launch.conversation)
    return fixed


def _read_unseen_instructions(launch: AgentLaunch) -> Iterator[str]:
    """Read the repository's instructions that the agent will not read itself."""
    policy = launch.sandbox
    if names := launch.configuration.unread_instructions:
        yield from read_repository_instructions(policy, names)
    elif policy.workspace / ".git" in launch.reserved:
        # In a subfolder, it takes the reserved `.git` for the repository's top.
        yield from read_repository_instructions(policy, launch.agent.instruction_names, only_above=True)
