"""The parts of the user's Codex home that commands must not read, and the code they must not change."""

from collections.abc import Iterator
from pathlib import Path

from turnkeeper.codex.user_config import UserCodex
from turnkeeper.sandbox.private import list_own_install

# Hidden even if they do not exist yet: the user's own Codex may create them during a turn.
_PRIVATE_ENTRIES = (
    *("auth.json", ".credentials.json", ".env", "config.toml"),
    *("history.jsonl", "sessions", "archived_sessions", "shell_snapshots", "memories", "log"),
)
SHARED_ENTRIES = ("skills", "plugins", "prompts", "AGENTS.md", "AGENTS.override.md")


def find_private_paths(user: UserCodex, needed: tuple[Path, ...]) -> Iterator[Path]:
    """Yield the paths of the user's login, settings and history.

    A dotfile manager's link must not leave its target open.
    """
    entries = user.entries()
    shares = any(entry.name in SHARED_ENTRIES for entry in entries)
    if entries and not shares and not any(path.is_relative_to(user.home) for path in needed):
        # Each entry would make every sandbox slower to start.
        yield user.home
        yield from (entry.resolve() for entry in entries if entry.is_symlink())
    else:
        yield from (entry.resolve() for entry in _find_private_entries(user.home, entries, needed))
    usual = Path(user.shell.get("HOME", "/"), ".codex").resolve()
    if usual.is_dir() and not any(path.is_relative_to(usual) for path in (user.home, *needed)):
        yield usual


def _find_private_entries(home: Path, entries: list[Path], needed: tuple[Path, ...]) -> Iterator[Path]:
    """Yield a home's private entries one by one, so that skills stay readable."""
    names = {*_PRIVATE_ENTRIES, *(entry.name for entry in entries)}
    # These come and go with the user's own Codex, and a change here would restart ours.
    names |= {f"{name}-{part}" for name in names if name.endswith(".sqlite") for part in ("wal", "shm")}
    # A renewal of the login leaves these behind, empty.
    names -= {"auth.json.lock", "auth.lock"}
    for entry in sorted(home / name for name in names):
        if entry.name not in SHARED_ENTRIES and not any(path.is_relative_to(entry) for path in needed):
            yield entry


def list_own_code(binary: Path) -> tuple[Path, ...]:
    return (*map(Path.resolve, list_own_install()), binary.parent)
