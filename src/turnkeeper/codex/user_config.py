"""The user's own Codex set-up, as seen from their shell. It is only ever read."""

import contextlib
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.settings import read_toml

Table = dict[str, Any]

# For Codex and for its commands.
COMMAND_VARIABLES = frozenset(
    {"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "LC_CTYPE", "TZ"}
    | {"VIRTUAL_ENV", "CONDA_PREFIX", "XDG_CONFIG_HOME"}
    | {"SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"}
)
PROXY_VARIABLES = frozenset(
    spell(name)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
    for spell in (str.lower, str.upper)
)
_CODEX_VARIABLES = frozenset(
    {"CODEX_HOME", "CODEX_CA_CERTIFICATE", "OPENAI_ORGANIZATION", "OPENAI_PROJECT", "OPENAI_BASE_URL"}
    | {"CODEX_REFRESH_TOKEN_URL_OVERRIDE"}
)
_OPENAI_KEYS = ("OPENAI_API_KEY", "CODEX_API_KEY")
_KEYRING = "A session cannot use a keyring login, which Codex files under the path of one Codex home."
_LOG_IN_TO_FILE = "Run `codex -c cli_auth_credentials_store=file login`, or export CODEX_API_KEY."
_SETTLED_SECONDS = 2
_SECRET_WORDS = ("TOKEN", "KEY", "SECRET", "PASS", "AUTH", "CREDENTIAL", "COOKIE")


def merge_tables(base: Table, over: Mapping[str, Any]) -> Table:
    result = dict(base)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merge_tables(result[key], value) if both_tables else value
    return result


def table(parent: Mapping[str, Any], key: str) -> Table:
    """Return a sub-table. A value of another type is left for Codex to complain of."""
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


def list_subtables(parent: Mapping[str, Any], key: str) -> list[Table]:
    return [value for value in table(parent, key).values() if isinstance(value, dict)]


def _find_secrets_by_name(values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, str) and any(word in name.upper() for word in _SECRET_WORDS):
            yield value.removeprefix("Bearer ")


def _find_secrets_in_command(server: Table) -> Iterator[str]:
    """Yield the secrets in an MCP server's command or URL.

    As in `--token VALUE`, `--token=VALUE`, `https://name:VALUE@host` and `?api_key=VALUE`.
    """
    arguments = server.get("args")
    words = [str(word) for word in (server.get("url"), *(arguments if isinstance(arguments, list) else ()))]
    for word, following in zip(words, [*words[1:], ""], strict=True):
        named = dict(re.findall(r"([\w-]+)(?:=|: )(?=([^&]+))", word))
        yield from _find_secrets_by_name(named or ({word: following} if word.startswith("-") else {}))
        yield from re.findall(r"://[^/:@]*:([^/@]+)@", word)


def list_config_files(home: Path, profile: str | None) -> list[Path]:
    """List the user's config files, the stronger last."""
    if profile is None:
        return [home / "config.toml"]
    path = home / f"{profile}.config.toml"
    # Codex would go on without it, and so without a sandbox or a provider that the caller counts on.
    if not os.path.isfile(path):
        detail = f"There is no profile {profile!r}: {path} does not exist."
        raise TurnkeeperError.of("codex_config_invalid", detail, hint="Create it, or name another profile.")
    return [home / "config.toml", path]


def _read_stamp(home: str, profile: str | None) -> object:
    """Return a value that differs whenever something that we read in a Codex home may have changed."""
    found = []
    for name in (
        "",
        "config.toml",
        f"{profile}.config.toml",
        "auth.json",
        ".env",
        "skills",
        "skills/.system",
    ):
        with contextlib.suppress(OSError):
            status = os.stat(f"{home}/{name}")
            found.append((status.st_ctime, status.st_ino, name))
    # File times are coarse: a second change, just after the first, could leave them as they are.
    settled = all(time.time() - changed > _SETTLED_SECONDS for changed, *_ in found)
    return tuple(found) if settled else object()


@lru_cache(maxsize=256)
def _load_cached(
    _: object, home: str, environ: tuple[tuple[str, str], ...], mcp_servers: bytes, profile: str | None
) -> "UserCodex":
    return UserCodex.read(Path(home).resolve(), dict(environ), json.loads(mcp_servers), profile)


@dataclass(frozen=True, eq=False)
class UserCodex:
    home: Path
    config: Table
    # The part of the caller's environment that Codex may have.
    shell: dict[str, str]
    login: bytes | None
    profile: str | None = None

    @classmethod
    def load(
        cls, environ: Mapping[str, str], mcp_servers: Mapping[str, Table] = {}, profile: str | None = None
    ) -> "UserCodex":
        """Load the user's Codex set-up.

        `mcp_servers` are a session's own; they replace the user's of the same name. A `profile`'s
        file is laid over config.toml, as with Codex's `--profile`.

        While nothing has changed it returns the same object, which must not be changed either.
        """
        home = os.path.expanduser(environ.get("CODEX_HOME") or f"{environ.get('HOME') or '~'}/.codex")
        servers = msgspec.json.encode(mcp_servers)
        return _load_cached(_read_stamp(home, profile), home, tuple(environ.items()), servers, profile)

    @classmethod
    def read(
        cls, home: Path, environ: Mapping[str, str], mcp_servers: Mapping[str, Table], profile: str | None
    ) -> Self:
        config: Table = {}
        for path in list_config_files(home, profile):
            config = merge_tables(config, read_toml(path, "codex_config_invalid"))
        if mcp_servers:
            config["mcp_servers"] = {**table(config, "mcp_servers"), **mcp_servers}
        allowed = COMMAND_VARIABLES | PROXY_VARIABLES | _CODEX_VARIABLES | set(_list_named_variables(config))
        shell = {name: environ[name] for name in sorted(allowed) if name in environ}
        if (home / ".env").is_file():
            from dotenv import dotenv_values

            # Codex reads this file itself; we need to know of the keys in it.
            try:
                saved = dotenv_values(home / ".env", interpolate=False)
            except (OSError, UnicodeError) as error:
                raise TurnkeeperError.of("codex_config_invalid", f"{home / '.env'}: {error}") from error
            shell |= {name: saved[name] or "" for name in _list_named_variables(config) if name in saved}
        login = None
        with contextlib.suppress(OSError):
            login = (home / "auth.json").read_bytes()
        return cls(home, config, shell, login, profile)

    @property
    def user_home(self) -> str:
        """The folder that `~` stands for."""
        return self.shell.get("HOME") or os.path.expanduser("~")

    @property
    def provider_name(self) -> str:
        return str(self.config.get("model_provider", "openai"))

    @property
    def provider(self) -> Table:
        return table(table(self.config, "model_providers"), self.provider_name)

    @property
    def uses_login(self) -> bool:
        return bool(self.provider.get("requires_openai_auth", self.provider_name == "openai"))

    @property
    def api_key(self) -> str | None:
        """The key that takes the place of the saved login, as it does in `codex exec`."""
        applies = self.uses_login and not self.provider.get("env_key")
        return (self.shell.get("CODEX_API_KEY", "").strip() or None) if applies else None

    def require_login(self) -> None:
        if key := self.provider.get("env_key"):
            if not self.shell.get(key):
                detail = f"The provider {self.provider_name!r} needs the variable {key}, which is not set."
                raise TurnkeeperError.of("not_logged_in", detail, hint=f"Export {key} and try again.")
        elif self.uses_login and not (self.login or self.api_key):
            detail = f"There is no login in {self.home / 'auth.json'}, and CODEX_API_KEY is not set."
            if self.config.get("cli_auth_credentials_store") in ("keyring", "auto"):
                raise TurnkeeperError.of("not_logged_in", f"{detail} {_KEYRING}", hint=_LOG_IN_TO_FILE)
            raise TurnkeeperError.of("not_logged_in", detail)

    def secrets(self) -> set[str]:
        """Return provider keys, MCP tokens, proxy passwords and the login."""
        return set(self._secrets)

    @cached_property
    def _secrets(self) -> set[str]:
        found = {self.shell[name] for name in _list_credential_variables(self.config) if name in self.shell}
        found.update(_find_secrets_by_name(self.shell))
        for entry in (
            *list_subtables(self.config, "model_providers"),
            *list_subtables(self.config, "mcp_servers"),
        ):
            inline = {key: entry.get(key) for key in ("experimental_bearer_token", "bearer_token")}
            for values in (inline, *(table(entry, key) for key in ("env", "http_headers", "query_params"))):
                found.update(_find_secrets_by_name(values))
        for server in list_subtables(self.config, "mcp_servers"):
            found.update(_find_secrets_in_command(server))
        for name in PROXY_VARIABLES:
            credentials = self.shell.get(name, "").rpartition("@")[0].rpartition("//")[2]
            found.add(credentials.partition(":")[2])
        with contextlib.suppress(ValueError, AttributeError):
            login = json.loads(self.login or b"{}")
            found.update(_find_secrets_by_name({**login, **table(login, "tokens"), "auth_mode": None}))
        return found - {""}

    def entries(self) -> list[Path]:
        with contextlib.suppress(OSError):
            return [self.home / name for name in sorted(os.listdir(self.home))]
        return []


def _list_credential_variables(config: Table) -> Iterator[str]:
    yield from _OPENAI_KEYS
    for entry in (*list_subtables(config, "model_providers"), *list_subtables(config, "mcp_servers")):
        yield from (
            entry[key] for key in ("env_key", "bearer_token_env_var") if isinstance(entry.get(key), str)
        )


def _list_named_variables(config: Table) -> Iterator[str]:
    yield from _list_credential_variables(config)
    for entry in (*list_subtables(config, "model_providers"), *list_subtables(config, "mcp_servers")):
        yield from map(str, table(entry, "env_http_headers").values())
        passed = entry.get("env_vars")
        for item in passed if isinstance(passed, list) else ():
            yield str(item.get("name") if isinstance(item, dict) else item)
    if "bedrock" in str(config.get("model_provider")):
        yield from ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_BEARER_TOKEN_BEDROCK")
        yield from ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
