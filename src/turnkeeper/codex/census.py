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
    """One home's processes."""

    home: Path
    pids: list[int] = field(default_factory=list)
    parents: set[int] = field(default_factory=set)
    codex: int | None = None

    @property
    def stray(self) -> bool:
        return self.codex is None or not self.home.exists()


def census(settings: Settings) -> list[Group]:
    groups: dict[str, Group] = {}
    ours = set()
    for pid in psutil.pids():
        try:
            process = psutil.Process(pid)
            environ, parent = process.environ(), process.ppid()
        except (psutil.Error, OSError):
            continue
        if not _HOME_NAME.fullmatch(name := environ.get(MARKER, "")):
            continue
        group = groups.setdefault(name, Group(settings.homes / name))
        group.pids.append(pid)
        group.parents.add(parent)
        # Only Codex has a CODEX_HOME. Some homes, such as that of `open`, are not among the others.
        home, temporary = (Path(environ.get(variable, "")).parent for variable in ("CODEX_HOME", "TMPDIR"))
        if home.name == name and group.codex is None:
            group.codex, group.home = pid, home
        if (
            (home.name == name and home.is_relative_to(settings.home))
            or temporary == settings.session_folder(temporary.name)
            or (settings.homes / name).exists()
        ):
            ours.add(name)
    return [groups[name] for name in sorted(ours)]
