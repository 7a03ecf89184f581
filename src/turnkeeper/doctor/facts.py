"""The checks that need no Codex. Each returns facts, or raises the error that a turn would get."""

import shutil
from pathlib import Path

import msgspec
from msgspec import Struct

from turnkeeper.api.errors import UNREADABLE, TurnkeeperError
from turnkeeper.codex.user_config import UserCodex, table
from turnkeeper.process.tracking import find_process_groups
from turnkeeper.settings import Settings
from turnkeeper.store.database import require_sqlite_version
from turnkeeper.workspace.folders import usable_folder
from turnkeeper.workspace.git import find_git
from turnkeeper.workspace.git_version import require_git_version


class Config(Struct):
    path: str
    model: str | None
    provider: str
    mcp_servers: list[str]


class Login(Struct):
    # Where the credentials come from; None if the provider needs none.
    source: str | None


class Version(Struct):
    # None if this set-up does not use the program.
    version: str | None


class Workspace(Struct):
    path: str


class Disk(Struct):
    path: str
    free_bytes: int


class Processes(Struct):
    running: int
    # What a Codex that has gone left behind, or a Codex whose home has gone.
    stray: list[int]
    # Codex processes that wait for a server to adopt them.
    unattended: list[int]


class _AuthFile(Struct):
    OPENAI_API_KEY: str | None = None
    tokens: dict[str, object] | None = None


def read_config(user: UserCodex) -> Config:
    model = user.config.get("model")
    return Config(
        str(user.home / "config.toml"),
        None if model is None else str(model),
        user.provider_name,
        sorted(table(user.config, "mcp_servers")),
    )


def check_login(user: UserCodex) -> Login:
    user.require_login()
    if key := user.provider.get("env_key"):
        return Login(f"the variable {key}")
    if user.api_key:
        return Login("the variable CODEX_API_KEY")
    if not user.uses_login:
        return Login(None)
    path = user.home / "auth.json"
    try:
        saved = msgspec.json.decode(user.login or b"", type=_AuthFile)
    except UNREADABLE as error:
        raise TurnkeeperError.of("not_logged_in", f"{path} cannot be read: {error}") from error
    if not (saved.OPENAI_API_KEY or saved.tokens):
        raise TurnkeeperError.of("not_logged_in", f"{path} holds neither a key nor tokens.")
    return Login(str(path))


def check_sqlite(settings: Settings) -> Version:
    return Version(None if settings.database_url else require_sqlite_version())


def check_git() -> Version:
    return Version(require_git_version(find_git()))


def check_workspace_folder(folder: Path, settings: Settings, *, writing: bool) -> Workspace:
    managed = folder.is_relative_to(settings.sessions) and folder.is_dir()
    usable = folder if managed else usable_folder(str(folder), writing=writing, data_folder=settings.home)
    return Workspace(str(usable))


def measure_disk(settings: Settings) -> Disk:
    # The data folder may not have been made yet.
    nearest = next(folder for folder in (settings.home, *settings.home.parents) if folder.exists())
    try:
        usable_folder(str(nearest), writing=True, data_folder=settings.homes)
    except TurnkeeperError as error:
        hint = "Set TURNKEEPER_HOME to a folder that you can write to."
        raise TurnkeeperError.of("settings_invalid", error.problem.detail, hint=hint) from error
    return Disk(str(settings.home), shutil.disk_usage(nearest).free)


def list_processes(settings: Settings) -> Processes:
    found = find_process_groups(settings)
    hosted = (group for group in found if group.home.parent == settings.homes)
    tended = [group.codex for group in hosted if group.codex and not group.stray]
    return Processes(
        running=len(tended),
        stray=sorted(pid for group in found if group.stray for pid in group.pids),
        # A cluster's workers write no server.json.
        unattended=[] if settings.database_url or settings.server_incarnation() else sorted(tended),
    )
