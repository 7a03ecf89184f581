"""Which paths a trial's commands must not be able to read."""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from turnkeeper.evals.plan import Plan
from turnkeeper.evals.results import MARKER
from turnkeeper.evals.suite import BUILTIN
from turnkeeper.settings import load_settings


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
    # A report has the answers, so the runs beside this one are hidden too.
    runs = [
        plan.request.output,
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
