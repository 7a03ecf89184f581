"""The config files that bare Codex would read in a workspace, from the weakest to the strongest."""

import os
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, Literal

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.project_docs import list_project_folders
from turnkeeper.codex.rules import SYSTEM_CONFIG, trusts_any_project
from turnkeeper.codex.user_config import Table, UserCodex, merge_tables, table
from turnkeeper.settings import read_toml


@dataclass(frozen=True)
class Layer:
    source: Literal["system", "user", "repository"]
    folder: Path
    config: Table

    @property
    def name(self) -> str:
        return "your Codex config" if self.source == "user" else str(self.folder / "config.toml")

    def get(self, key: str) -> Any:
        """Return the value of a dotted key, or None."""
        *parents, last = key.split(".")
        return reduce(table, parents, self.config).get(last)


@dataclass(frozen=True)
class Layers:
    # The system's and the user's.
    own: tuple[Layer, ...]
    repository: tuple[Layer, ...]

    @property
    def all(self) -> tuple[Layer, ...]:
        return (*self.own, *self.repository)

    @cached_property
    def own_config(self) -> Table:
        return reduce(merge_tables, (layer.config for layer in self.own))

    @cached_property
    def config(self) -> Table:
        """All the layers, merged. Take no provider or sandbox setting from it: a repository sets none."""
        return reduce(merge_tables, (layer.config for layer in self.repository), self.own_config)


def read_layers(user: UserCodex, workspace: Path | None) -> Layers:
    own = (
        Layer("system", SYSTEM_CONFIG, read_if_valid(SYSTEM_CONFIG)),
        Layer("user", user.home, user.config),
    )
    if workspace is None or not trusts_any_project(user):
        return Layers(own, ())
    folders = list_project_folders(workspace, user.config)
    trusted = (folder / ".codex" for folder in folders if _is_trusted(folder, folders[0], user))
    found = (Layer("repository", folder, read_if_valid(folder)) for folder in trusted if folder != user.home)
    return Layers(own, tuple(layer for layer in found if layer.config))


def read_if_valid(folder: Path) -> Table:
    """Read a folder's config.toml. If it is broken and applies, Codex refuses it."""
    path = folder / "config.toml"
    try:
        return read_toml(path, "codex_config_invalid") if os.path.isfile(path) else {}
    except TurnkeeperError:
        return {}


def _is_trusted(folder: Path, root: Path, user: UserCodex) -> bool:
    projects = table(user.config, "projects")
    places = (folder, root, _find_main_checkout(root))
    levels = (table(projects, str(place)).get("trust_level") for place in places)
    return next(filter(None, levels), None) == "trusted"


def _find_main_checkout(root: Path) -> Path:
    """Return the checkout that a git worktree belongs to, whose trust it shares; or else `root`."""
    if not os.path.isfile(root / ".git"):
        return root
    # "gitdir: CHECKOUT/.git/worktrees/NAME"
    pointer = root / os.fsdecode((root / ".git").read_bytes()).removeprefix("gitdir: ").rstrip("\n")
    return Path(os.path.normpath(pointer.parents[2])) if pointer.parent.name == "worktrees" else root
