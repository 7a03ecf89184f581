"""Which Codex runs."""

import os
import shutil
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError

TESTED_VERSIONS = ("0.173.0",)


def find_codex(chosen: str | None) -> Path:
    """Return the binary that a setting names, or else the one in OpenAI's wheel."""
    if chosen:
        found = shutil.which(os.path.expanduser(chosen))
        if found is None:
            raise TurnkeeperError.of("codex_not_found", f"{chosen} is not an executable file.")
        return Path(found).resolve()
    return _find_bundled()


def is_bundled(binary: Path) -> bool:
    try:
        return binary == _find_bundled()
    except TurnkeeperError:
        return False


def _find_bundled() -> Path:
    try:
        from codex_cli_bin import bundled_codex_path

        return Path(bundled_codex_path())
    except (ImportError, FileNotFoundError) as error:
        hint = "Install openai-codex-cli-bin, or name a binary in the `codex` setting."
        raise TurnkeeperError.of("codex_not_found", str(error), hint=hint) from error


def list_package_paths(binary: Path) -> tuple[Path, ...]:
    """Return the binary, which sets each sandbox up from inside, and the tools that ship beside it."""
    tools = (binary.parent.parent / name for name in ("codex-path", "codex-resources"))
    return binary, *filter(Path.is_dir, tools)
