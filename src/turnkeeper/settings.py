"""Turnkeeper's own settings: `config.toml` in the data folder, each also a `TURNKEEPER_*` variable."""

import fcntl
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from turnkeeper.api.agents import AgentSettings
from turnkeeper.api.auth import is_named_token
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import CODEX, AgentName, Processes, Seconds
from turnkeeper.api.patterns import explain_validation_error, matching
from turnkeeper.api.projects import Defaults
from turnkeeper.api.sizes import Size

Count = Annotated[int, Meta(ge=0)]
TOPIC_PATTERN = r"^(?!\.\.?\Z)[A-Za-z0-9._-]{1,249}\Z"
Topic = Annotated[str, matching(TOPIC_PATTERN, "a topic name of letters, digits, `.`, `_` and `-`")]
GITHUB_TOKEN_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")


class ForgeSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One `[forges.NAME]` table."""

    kind: Literal["github", "gitea"]
    url: Annotated[
        str,
        matching(
            r"^https?://([A-Za-z0-9.-]+|\[[0-9a-f:]+\])(:\d{1,5})?(/[\w.~-]+)*/?\Z",
            "an http or https URL with no credentials",
        ),
    ]
    token_env: Annotated[str, matching(r"^[A-Za-z_]\w*\Z", "the name of a variable")] | None = None
    # Whether members' tasks may push with the token.
    members: bool = False

    def __post_init__(self) -> None:
        if urlsplit(self.url).port == 0:
            raise ValueError("A forge's port cannot be 0")
        if self.kind != "github" and not self.token_env:
            raise ValueError("A Gitea needs `token_env`, the variable that has its token")


class ServerAddress(Struct, frozen=True):
    """The content of `server.json`."""

    url: str
    token: str
    pid: int


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The server's settings. docs/settings.md explains each."""

    home: Path
    # Not for a user to set: whether a command started this server.
    background: bool = False
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    token: Annotated[str, matching(r"^[!-~]{8,}\Z", "8 or more ASCII characters with no spaces")] | None = (
        None
    )
    codex: str | None = None
    sandbox: Literal["bubblewrap", "codex"] | None = None
    strict_config: bool = False
    hidden: list[Annotated[str, matching("^/", "an absolute path")]] = []
    spares: Count = 2
    max_awake: Annotated[int, Meta(ge=1)] = 128
    max_memory: Size | None = None
    max_processes: Processes = 8192
    max_disk: Size | None = None
    sleep_after: Seconds = 300
    leave_after: Seconds = 600
    idle_timeout: Seconds = 600
    command_timeout_factor: Annotated[float, Meta(ge=1)] = 3
    hard_timeout: Seconds | None = None
    approval_timeout: Seconds = 3600
    request_timeout: Seconds = 60
    interrupt_timeout: Seconds = 10
    setup_timeout: Seconds = 1800
    max_untracked_bytes: Count = 20 << 20
    heartbeat: Seconds = 15
    max_handoff_bytes: Annotated[int, Meta(ge=1)] = 4 << 30
    max_upload_bytes: Count = 1 << 30
    webhook_days: Annotated[float, Meta(gt=0)] = 7
    notify: str | None = None
    kafka_brokers: str | None = None
    kafka_frames_topic: Topic = "turnkeeper.frames.v1"
    kafka_events_topic: Topic = "turnkeeper.events.v1"
    kafka_debug_topic: Topic = "turnkeeper.debug.v1"
    kafka_options: dict[str, Any] = {}
    gc_interval: Annotated[float, Meta(ge=0)] = 3600
    gc_after: Annotated[float, Meta(ge=0)] = 3 * 86400
    trash_days: Annotated[float, Meta(gt=0)] = 14
    retention_days: Annotated[float, Meta(gt=0)] | None = None
    database_url: Annotated[str, matching(r"^postgres(ql)?://", "a postgresql:// URL")] | None = None
    temporal: Annotated[str, matching(r"^[^/\s]+:\d+\Z", "HOST:PORT")] | None = None
    failover_after: Annotated[float, Meta(ge=1, le=86400)] = 30
    vault_key: Annotated[str, Meta(min_length=32)] | None = None
    spare_vault_key: Annotated[str, Meta(min_length=32)] | None = None
    repositories: dict[str, dict[str, Any]] = {}
    agents: dict[AgentName, AgentSettings] = {}
    forges: dict[str, ForgeSettings] = {}
    poll_interval: Seconds = 60

    def __post_init__(self) -> None:
        for url, table in self.repositories.items():
            try:
                if Defaults.parse(table).copy:
                    raise ValueError("`copy` needs a checkout to copy from")
            except ValueError as error:
                raise ValueError(f'[repositories."{url}"]: {error}') from error
        if CODEX in self.agents:
            raise ValueError("[agents.codex] is not allowed, since Codex has settings of its own")
        if self.temporal and not self.database_url:
            raise ValueError("`temporal` needs `database_url`, since a cluster shares one PostgreSQL")

    @property
    def secrets(self) -> set[str]:
        """The values to redact.

        Not the database's password alone, which may be an ordinary word such as "postgres".
        """
        own = {self.token or "", self.vault_key or "", self.spare_vault_key or "", self.database_url or ""}
        variables = (*GITHUB_TOKEN_VARIABLES, *(forge.token_env for forge in self.forges.values()))
        return own | {os.environ.get(name, "").strip() for name in variables if name}

    @property
    def server_file(self) -> Path:
        return self.home / "server.json"

    def last_server(self) -> ServerAddress | None:
        """Return the server that runs, or that ran last."""
        try:
            return msgspec.json.decode(self.server_file.read_bytes(), type=ServerAddress)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    @property
    def server_lock(self) -> Path:
        return self.home / "server.lock"

    def server_incarnation(self) -> str | None:
        """Return what the server that holds the lock wrote in it, which differs even if a restart keeps the
        pid.
        """
        try:
            with self.server_lock.open() as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return lock.read()
        except FileNotFoundError:
            pass
        return None

    @property
    def server_log(self) -> Path:
        return self.home / "server.log"

    @property
    def stop_marker(self) -> Path:
        """The file that a server leaves when stopped on purpose, so that waiting clients do not start
        another.
        """
        return self.home / "stopped"

    @property
    def homes(self) -> Path:
        return self.home / "homes"

    @property
    def sandboxes(self) -> Path:
        return self.home / "sandboxes"

    @property
    def actions(self) -> Path:
        return self.home / "actions"

    @property
    def sessions(self) -> Path:
        return self.home / "sessions"

    def session_folder(self, session_id: str) -> Path:
        return self.sessions / session_id

    def rollouts(self, session_id: str) -> Path:
        return self.session_folder(session_id) / "rollouts"


def data_folder(environ: Mapping[str, str] = os.environ) -> Path:
    if chosen := environ.get("TURNKEEPER_HOME"):
        return Path(chosen).expanduser().resolve()
    import platformdirs

    return platformdirs.user_data_path("turnkeeper").resolve()


def read_toml(path: Path, error_code: str) -> dict[str, Any]:
    """Read a TOML file that a person wrote. A missing one counts as empty."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise TurnkeeperError.of(error_code, f"{path}: {error}") from error


def load_settings(environ: Mapping[str, str] = os.environ, **overrides: Any) -> Settings:
    home = data_folder(environ)
    path = home / "config.toml"
    variables = {name: environ.get(f"TURNKEEPER_{name.upper()}") for name in Settings.__struct_fields__}
    given: dict[str, Any] = {
        name: value for name, value in (*variables.items(), *overrides.items()) if value not in (None, "")
    }
    if isinstance(given.get("hidden"), str):
        given["hidden"] = given["hidden"].split(os.pathsep)
    values = {**read_toml(path, "settings_invalid"), **given, "home": home, "background": False}
    # A named token is a caller's. As the server's own, it would have every right.
    if is_named_token(str(values.get("token"))):
        del values["token"]
    try:
        return msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        detail = f"{path} or a TURNKEEPER_* variable: {explain_validation_error(error)}"
        raise TurnkeeperError.of("settings_invalid", detail) from error
