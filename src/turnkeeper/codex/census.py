"""Finds the live processes that this data folder's homes gave rise to, even if a home has gone."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from turnkeeper.codex.home import MARKER
from turnkeeper.settings import Settings

_HOME_NAME = re.compile(r"[0-9a-f]{32}")


@dataclass
class Group:
    home: Path
    pids: list[int] = field(default_factory=list)
    codex: int | None = None

    @property
    def stray(self) -> bool:
        return self.codex is None or not self.home.exists()


def census(settings: Settings) -> list[Group]:
    groups: dict[str, Group] = {}
    ours = set()
    for process in psutil.process_iter():
        try:
            environ = process.environ()
            name = environ.get(MARKER, "")
            if not _HOME_NAME.fullmatch(name):
                continue
            is_codex = "app-server" in process.cmdline()
        except (psutil.Error, OSError):
            continue
        group = groups.setdefault(name, Group(settings.homes / name))
        group.pids.append(process.pid)
        if is_codex and group.codex is None:
            group.codex = process.pid
        # Codex has the first of these, and its commands the second. Another data folder's have neither.
        places = (Path(environ.get(variable, "")) for variable in ("CODEX_HOME", "TMPDIR"))
        if group.home.exists() or any(_managed(place, settings) for place in places):
            ours.add(name)
    return [groups[name] for name in sorted(ours)]


def _managed(place: Path, settings: Settings) -> bool:
    return place.parent.parent in (settings.homes, settings.home / "sessions")
