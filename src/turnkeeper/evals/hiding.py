"""Which paths a trial's commands must not be able to read."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from turnkeeper.evals.plan import Plan
from turnkeeper.evals.results import MARKER
from turnkeeper.evals.suite import BUILTIN
from turnkeeper.files import write_private
from turnkeeper.settings import load_settings

# Each hidden path is a mount in every trial's sandbox.
MAX_REMEMBERED_RUNS = 200
_RUNS = "runs"


def remember_run(output: Path, scratch: Path) -> None:
    """Note where a run's results are, so that later runs can hide them. `scratch` is named after `output`."""
    note = scratch.parent / _RUNS / scratch.name
    note.parent.mkdir(exist_ok=True)
    write_private(note, os.fsencode(output.resolve()))


def _list_remembered_runs(scratch_parent: Path) -> list[Path]:
    """Return the latest runs' folders that still exist, and forget the rest."""
    found = []
    # A name that begins with a dot is a note that is being written.
    for note in (scratch_parent / _RUNS).glob("[!.]*"):
        with contextlib.suppress(OSError):
            folder = Path(os.fsdecode(note.read_bytes()))
            if (folder / MARKER).exists():
                found.append((note.stat().st_mtime, folder))
            else:
                note.unlink()
    return [folder for _, folder in sorted(found)[-MAX_REMEMBERED_RUNS:]]


def find_hidden_paths(plan: Plan, scratch_parent: Path) -> list[Path]:
    """Return the paths to hide from a trial.

    A folder that commands need, such as one that holds the virtual environment, is hidden only in part.
    """
    search_path = filter(os.path.isabs, plan.environ.get("PATH", os.defpath).split(os.pathsep))
    cache = platformdirs.user_cache_path("turnkeeper")
    needs = (*search_path, plan.binary, sys.prefix, sys.base_prefix, tempfile.gettempdir(), cache / "skills")
    needed = [Path(str(path)).resolve() for path in needs]
    settings = load_settings(plan.environ)
    home = Path(plan.environ.get("HOME") or Path.home())
    private = [plan.user.home, home / ".codex", home / ".agents", settings.home, *map(Path, settings.hidden)]
    # Entry by entry too, since a dotfile manager's links lead out of the home.
    private += plan.user.entries()
    # A report has the answers, so other runs are hidden too. One beside this may have been copied there.
    runs = [
        plan.request.output,
        *_list_remembered_runs(scratch_parent),
        *(marker.parent for marker in plan.request.output.parent.glob(f"*/{MARKER}")),
    ]
    wanted = {path.resolve() for path in (scratch_parent, *runs, BUILTIN, *private, *_list_sources(plan))}
    hidden = {
        path for path in wanted if path.exists() and not any(need.is_relative_to(path) for need in needed)
    }
    return sorted(path for path in hidden if not hidden & {*path.parents})


def _list_sources(plan: Plan) -> Iterator[Path]:
    sources = {source for case in plan.cases for source in case.sources}
    yield from sources
    for folder in {source.parent for source in sources if source.is_file()}:
        yield from (folder, folder / "__pycache__", *folder.glob("*.toml"))
    # `git show` would print them.
    yield from (parent / ".git" for source in sources for parent in source.parents)
