"""Says, once in a session, what of the user's set-up is not obeyed or does not reach the model."""

import contextlib
import re
from pathlib import Path

from turnkeeper.codex.launch import Launch
from turnkeeper.codex.project_docs import read_as_session, read_project_docs
from turnkeeper.codex.skill_watch import list_skill_files
from turnkeeper.redaction import error_excerpt
from turnkeeper.runners.agent.connection import Refused
from turnkeeper.runners.agent.notices import say_once
from turnkeeper.runners.codex.connection import CodexConnection

MAX_FRONT_MATTER_BYTES = 64 << 10

_DESCRIPTION = re.compile(rb"""^["']?description["']?\s*:""", re.M)
_LINKED = "Codex does not follow a linked SKILL.md. Link the skill's folder instead"


async def report_setup(connection: CodexConnection, launch: Launch) -> None:
    await say_once(connection, "config_not_obeyed", launch.unobeyed)
    await say_once(connection, "input_omitted", read_project_docs(launch.sandbox, launch.config).omissions)
    await report_skills(connection, launch)


async def report_skills(connection: CodexConnection, launch: Launch) -> None:
    files = [*list_skill_files(launch), *(folder / "SKILL.md" for folder in launch.skills.linked.values())]
    faults = {file: fault for file in files if (fault := _find_fault(file, launch))}
    if files or launch.skills:
        with contextlib.suppress(Refused):
            listed = await connection.call("skills/list", cwds=[str(launch.sandbox.workspace)])
            errors = (error for entry in listed["data"] for error in entry["errors"])
            faults |= {Path(error["path"]): error_excerpt(error["message"]) for error in errors}
    messages = (
        f"The skill {_name_skill(file, connection.home.skills)} does not reach the model: {fault}."
        for file, fault in faults.items()
    )
    await say_once(connection, "input_omitted", messages)


def _find_fault(file: Path, launch: Launch) -> str | None:
    """Find what `skills/list` does not: it passes over a link, and cannot see into the workspace."""
    if file.is_symlink():
        return _LINKED
    if not file.is_relative_to(launch.sandbox.root):
        return None
    try:
        text = read_as_session(file, MAX_FRONT_MATTER_BYTES, launch.sandbox)
    except OSError as error:
        return error.strerror
    _, _, rest = text.partition(b"---")
    return None if _DESCRIPTION.search(rest.partition(b"\n---")[0]) else "missing field `description`"


def _name_skill(file: Path, own_folder: Path | None) -> str:
    """Name a skill by its folder, or by its name if it is the session's own, whose folder is temporary."""
    is_own = own_folder and file.is_relative_to(own_folder)
    return repr(file.parent.name) if is_own else f"in {file.parent}"
