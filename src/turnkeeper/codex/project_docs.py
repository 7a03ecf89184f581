"""Reads a repository's AGENTS.md files by Codex's own rules, to hand them over beside the user's.

Left to Codex, each reading starts a sandbox: three times in a first turn and once in every other,
which doubles the time to a first token. A thread's start would even read them with no sandbox.
"""

import errno
import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

from turnkeeper.codex.user_config import Table, table
from turnkeeper.nofollow import open_file, open_parent
from turnkeeper.sandbox.policy import SandboxPolicy
from turnkeeper.sandbox.reserving import is_vacant

NAMES = ("AGENTS.override.md", "AGENTS.md")
MAX_BYTES = 32 << 10
SEPARATOR = "\n\n--- project-doc ---\n\n"


@dataclass
class ProjectDocs:
    texts: list[str] = field(default_factory=list)
    # A message for each file that is left out or cut short.
    omissions: list[str] = field(default_factory=list)


def _get_list(config: Table, key: str, default: tuple[str, ...]) -> tuple[str, ...]:
    value = config.get(key)
    return tuple(map(str, value)) if isinstance(value, list) else default


def list_project_folders(workspace: Path, config: Table) -> list[Path]:
    """List the folders from the project's root down to the workspace."""
    upwards = [workspace, *workspace.parents]
    markers = _get_list(config, "project_root_markers", (".git",))
    roots = (depth for depth, up in enumerate(upwards) if any(has_marker(up, name) for name in markers))
    return upwards[next(roots, 0) :: -1]


def has_marker(folder: Path, name: str) -> bool:
    """Tell whether a folder has this entry. An empty `.git` is only a sandbox's mount point."""
    return os.path.exists(f"{folder}/{name}") and not (name == ".git" and is_vacant(folder / name))


def read_as_session(path: Path, limit: int, sandbox: SandboxPolicy) -> bytes:
    """Read a file of instructions.

    It raises if a command could not read it. An agent may make it a link, or swap it as we look.
    """
    real = path.resolve()
    if not sandbox.may_read(real):
        raise PermissionError(errno.EACCES, "The session may not read it")
    with (
        open_parent("/", str(real.relative_to("/")), search_only=True) as (folder, name),
        open_file(name, folder) as file,
    ):
        return file.read(limit) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""


def read_project_docs(sandbox: SandboxPolicy, config: Table) -> ProjectDocs:
    docs = ProjectDocs()
    folders = list_project_folders(sandbox.workspace, config)
    trust = (table(table(config, "projects"), str(folder)).get("trust_level") for folder in folders[::-1])
    limit = given if isinstance(given := config.get("project_doc_max_bytes"), int) else MAX_BYTES
    if limit <= 0 or next(filter(None, trust), None) == "untrusted":
        return docs
    names = (*NAMES, *_get_list(config, "project_doc_fallback_filenames", ()))
    left = limit
    for folder in folders:
        path = next((folder / name for name in names if os.path.isfile(f"{folder}/{name}")), None)
        if path is None:
            continue
        try:
            content = read_as_session(path, left + 1, sandbox)
        except OSError as error:
            docs.omissions.append(f"{path} does not reach the model: {error.strerror}.")
            continue
        if len(content) > left:
            docs.omissions.append(
                f"The end of {path} does not reach the model: it is past `project_doc_max_bytes` ({limit})."
            )
        if (content := content[:left]).strip():
            left -= len(content)
            docs.texts.append(content.decode(errors="replace"))
    return docs


def combine_instructions(user_home: Path, sandbox: SandboxPolicy, config: Table) -> str | None:
    """Join the user's instructions and the project's, as Codex does. None if the project has none."""
    project = "\n\n".join(read_project_docs(sandbox, config).texts)
    if not project:
        return None
    own = (path.read_text(errors="replace").strip() for name in NAMES if (path := user_home / name).is_file())
    users = next(filter(None, own), None)
    return f"{users}{SEPARATOR}{project}" if users else project
