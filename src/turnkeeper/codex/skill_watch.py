"""Keeps Codex from watching for skills, and tells instead when they have changed.

For a skills folder that does not exist, Codex watches the nearest parent that does: its own home, the
user's, and /etc. Every write to its databases, and every program that starts anywhere on the machine,
then wakes every Codex. It watches nothing for a thread that is opened with no environment.
"""

import contextlib
from pathlib import Path

from turnkeeper.codex.binary import is_bundled
from turnkeeper.codex.exec_server import write_environments
from turnkeeper.codex.home import Home
from turnkeeper.codex.launch import Launch
from turnkeeper.codex.project_docs import list_project_folders

_SYSTEM_SKILLS = Path("/etc/codex/skills")


def disable_skill_watch(home: Home, binary: Path) -> None:
    """Keep Codex from watching for skills.

    Call it before an app-server starts. Its threads then have no tools until they get `environments`.
    """
    # Sub-agents' threads are still watched.
    (home.codex_home / "skills" / ".system").mkdir(parents=True)
    # Another version might not know `environments`, and would leave a thread without tools in silence.
    if is_bundled(binary):
        write_environments(home.codex_home, home.sandbox, only=False)


def list_skill_files(launch: Launch) -> list[Path]:
    """List the SKILL.md files in the folders where Codex looks by itself."""
    project = list_project_folders(launch.sandbox.workspace, launch.program.config)
    roots = [folder / name / "skills" for folder in project for name in (".agents", ".codex")]
    roots += [Path(launch.program.environment.get("HOME", "/"), ".agents", "skills"), _SYSTEM_SKILLS]
    found: list[Path] = []
    for root in roots:
        # Codex also passes over a folder that it cannot look into.
        with contextlib.suppress(OSError):
            found += (*root.glob("*/SKILL.md"), *root.glob("*/*/SKILL.md"))
    return found


def read_skills_stamp(launch: Launch) -> frozenset[tuple[Path, int]]:
    """Return a value that differs when a skill that Codex finds by itself has come, gone or changed."""
    found = set()
    for file in list_skill_files(launch):
        with contextlib.suppress(OSError):
            found.add((file, file.stat().st_ctime_ns))
    return frozenset(found)
