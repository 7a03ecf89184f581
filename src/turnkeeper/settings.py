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
    """The server's settings. Times are in seconds. The manual's page is made from these docstrings."""

    home: Path
    # Not for a user to set: whether a command started this server.
    background: bool = False
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    """The port to listen on. Without it, the last one used."""
    token: Annotated[str, matching(r"^[!-~]{8,}\Z", "8 or more ASCII characters with no spaces")] | None = (
        None
    )
    """The server's own token. Without it, one is made at the first start."""
    codex: str | None = None
    """Another Codex binary than the one in OpenAI's wheel."""
    sandbox: Literal["bubblewrap", "codex"] | None = None
    """The sandbox back end. Without it, `bubblewrap` on Linux with the bundled Codex, and else `codex`."""
    strict_config: bool = False
    """Has Codex refuse a config with unknown keys."""
    hidden: list[Annotated[str, matching("^/", "an absolute path")]] = []
    """More absolute paths that commands cannot read. In `TURNKEEPER_HIDDEN`, separate them with `:`."""
    spares: Count = 2
    """How many Codex processes are started ahead."""
    max_awake: Annotated[int, Meta(ge=1)] = 128
    """With more sessions awake, the longest idle one is put to sleep, or the turn waits."""
    max_memory: Size | None = None
    """For a session's commands, unless it sets its own. Without it, half of the memory."""
    max_processes: Processes = 8192
    """For a session's commands, unless it sets its own. Threads count too."""
    max_disk: Size | None = None
    """For a session's worktree, `/tmp` and caches, unless it sets its own. Without it, half of the disk."""
    sleep_after: Seconds = 300
    """How long a session is idle before it sleeps."""
    leave_after: Seconds = 600
    """How long a server that a command started is idle before it exits."""
    idle_timeout: Seconds = 600
    """How long a turn may be silent, unless it sets its own limit."""
    command_timeout_factor: Annotated[float, Meta(ge=1)] = 3
    """Multiplies `idle_timeout` while a tool runs."""
    hard_timeout: Seconds | None = None
    """How long a turn may take, unless it sets its own limit."""
    approval_timeout: Seconds = 3600
    """How long an approval waits for a person before it is denied."""
    request_timeout: Seconds = 60
    """How long an agent has to reply to a request."""
    interrupt_timeout: Seconds = 10
    """How long an agent has to stop after an interrupt."""
    setup_timeout: Seconds = 1800
    """How long a set-up command may take."""
    max_untracked_bytes: Count = 20 << 20
    """Checkpoints leave out a larger untracked file. A session keeps the value that it began with."""
    heartbeat: Seconds = 15
    """The time between comments on an idle event stream."""
    max_handoff_bytes: Annotated[int, Meta(ge=1)] = 4 << 30
    """The most that a handoff may hold, unpacked."""
    max_upload_bytes: Count = 1 << 30
    """The largest file that can be uploaded into a workspace."""
    webhook_days: Annotated[float, Meta(gt=0)] = 7
    """How many days a webhook delivery is tried for."""
    notify: str | None = None
    """A command to run when a turn ends or needs a person."""
    kafka_brokers: str | None = None
    """`host:port`, separated by commas. Setting it turns publishing on."""
    kafka_frames_topic: Topic = "turnkeeper.frames.v1"
    """The topic for the journal's records."""
    kafka_events_topic: Topic = "turnkeeper.events.v1"
    """The topic for events."""
    kafka_debug_topic: Topic = "turnkeeper.debug.v1"
    """Where `kafka replay --publish` sends."""
    kafka_options: dict[str, Any] = {}
    """Any librdkafka property."""
    gc_interval: Annotated[float, Meta(ge=0)] = 3600
    """The time between the server's own runs of `gc`. 0 turns them off."""
    gc_after: Annotated[float, Meta(ge=0)] = 3 * 86400
    """Those runs spare sessions that were used within this time."""
    trash_days: Annotated[float, Meta(gt=0)] = 14
    """How many days the trash keeps an entry."""
    retention_days: Annotated[float, Meta(gt=0)] | None = None
    """Has `gc` remove sessions that have had no turn for so many days. Without it, they are kept."""
    database_url: Annotated[str, matching(r"^postgres(ql)?://", "a postgresql:// URL")] | None = None
    """PostgreSQL in place of SQLite: `postgresql://…`, with any of libpq's parameters."""
    temporal: Annotated[str, matching(r"^[^/\s]+:\d+\Z", "HOST:PORT")] | None = None
    """Temporal's `host:port`. Setting it makes this a cluster."""
    failover_after: Annotated[float, Meta(ge=1, le=86400)] = 30
    """How long a worker may miss heartbeats before it is replaced. Use one value everywhere."""
    vault_key: Annotated[str, Meta(min_length=32)] | None = None
    """Encrypts a cluster's secrets and files. At least 32 characters, and required in a cluster."""
    spare_vault_key: Annotated[str, Meta(min_length=32)] | None = None
    """A second key that only decrypts, for changing `vault_key`."""
    repositories: dict[str, dict[str, Any]] = {}
    """`[repositories."URL"]`: a repository's set-up, check and session options, for its clones."""
    agents: dict[AgentName, AgentSettings] = {}
    """`[agents.NAME]`: adds an agent, or changes a built-in one."""
    forges: dict[str, ForgeSettings] = {}
    """`[forges.NAME]`: a GitHub or a Gitea that tasks may open pull requests on. Its keys are `kind`
    (`github`, also for an Enterprise Server, or `gitea`), `url`, `token_env` and `members`."""
    poll_interval: Seconds = 60
    """The time between looks at a forge."""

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
        names = (*GITHUB_TOKEN_VARIABLES, *self.token_variables)
        return own | {os.environ.get(name, "").strip() for name in names}

    @property
    def token_variables(self) -> set[str]:
        """The variables that the forges' tables name."""
        return {forge.token_env for forge in self.forges.values() if forge.token_env}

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
