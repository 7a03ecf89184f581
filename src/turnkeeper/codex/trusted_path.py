"""The programs that Codex itself runs outside the sandbox. An agent must never get to choose them.

A caller's PATH may lead through any session's workspace, as an activated `.venv/bin` does.
"""

import contextlib
import os
import shutil
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.binary import find_codex
from turnkeeper.codex.hooks import write_hook_shell
from turnkeeper.files import SYSTEM_PATH


def tools_folder(homes: Path) -> Path:
    return homes.parent / "bin"


def bwrap_of(binary: Path) -> Path:
    """The bubblewrap that ships with a Codex. A system's own may be too old for our sandbox."""
    return binary.parent.parent / "codex-resources" / "bwrap"


def build_trusted_path(homes: Path, search_path: str, untrusted: tuple[Path, ...]) -> str:
    """Build the PATH that Codex itself gets.

    Our own links first; then, for MCP servers and hooks, what is known to be out of the agent's reach.
    """

    def trusted(folder: Path) -> bool:
        spellings = (folder, folder.resolve())
        return folder.is_absolute() and not any(
            p.is_relative_to(root) for p in spellings for root in untrusted
        )

    kept = (folder for folder in search_path.split(os.pathsep) if trusted(Path(folder)))
    return os.pathsep.join((str(tools_folder(homes)), *kept))


def link_tools(homes: Path, binary: Path) -> None:
    folder = tools_folder(homes)
    folder.mkdir(exist_ok=True)
    write_hook_shell(folder)
    packages = [binary]
    with contextlib.suppress(TurnkeeperError):
        packages.append(find_codex(None))
    search_path = os.pathsep.join((SYSTEM_PATH, *(str(bwrap_of(path).parent) for path in packages)))
    for name in ("bwrap", "git"):
        link = folder / name
        target = shutil.which(name, path=search_path)
        if target and not (link.is_symlink() and os.readlink(link) == target):
            # At once: another Codex may be looking for it.
            draft = folder / f".{os.urandom(8).hex()}"
            draft.symlink_to(target)
            draft.replace(link)
