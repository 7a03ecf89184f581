"""Decides where each MCP server runs. None runs outside the sandbox if the agent can choose its code."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.layers import Layers
from turnkeeper.codex.project_docs import list_project_folders
from turnkeeper.codex.user_config import Table, UserCodex, merge_tables, table
from turnkeeper.sandbox.policy import SandboxPolicy
from turnkeeper.settings import read_toml

# A path as a whole word, or as in `--config=PATH`, `PATH:PATH` and `sh -c "cd PATH"`.
_PATH = re.compile(r"""(?<![^\s=:'"])(?:/|\.\.?/|\.\.?(?![^\s:'"]))[^\s:'"]*""")


@dataclass(frozen=True)
class McpServers:
    # Those with a URL, and those that Codex starts beside itself.
    outside: Table = field(default_factory=dict)
    inside: Table = field(default_factory=dict)

    @property
    def starts_any_outside(self) -> bool:
        return any(map(is_command, self.outside.values()))


def is_command(server: object) -> bool:
    return isinstance(server, dict) and "command" in server


def place_servers(user: UserCodex, policy: SandboxPolicy) -> McpServers:
    """Divide the servers by their config alone, so that no file of the agent's can move one."""
    servers = McpServers()
    for name, server in table(user.config, "mcp_servers").items():
        if _belongs_inside(server, policy):
            servers.inside[name] = _resolve_variables(server, user)
        else:
            servers.outside[name] = server
    return servers


def list_unsafe_servers(layers: Layers, policy: SandboxPolicy) -> list[str]:
    """List the repository's own servers that belong inside, but that Codex would start outside."""
    named = {name for layer in layers.repository for name in table(layer.config, "mcp_servers")}
    merged = table(layers.config, "mcp_servers")
    return sorted(name for name in named if _belongs_inside(table(merged, name), policy))


def explain_unsafe_server(name: str) -> str:
    return (
        f"The MCP server {name} does not start: the repository's config would run it outside the sandbox, "
        "from files that the agent can write. Move it to your own config or `--mcp`, and it runs inside."
    )


def start_outside(servers: Table, *, cwd: Path, marker: dict[str, str]) -> Table:
    """Return the servers' config, with `cwd` for each command that names none.

    Codex gives them a fresh environment; the marker lets us find one that outlives it.
    """
    return {
        name: merge_tables({"cwd": str(cwd), **server}, {"env": marker}) if is_command(server) else server
        for name, server in servers.items()
    }


def list_placeholders(policy: SandboxPolicy, config: Table) -> Table:
    """Return an entry for each server of the repository's own config, to give it a `cwd`.

    If Codex trusts the repository, it lays that config over these. They never hold its commands themselves.
    """
    projects = table(config, "projects")
    trusted = {name for name in projects if table(projects, name).get("trust_level") == "trusted"}
    if not trusted:
        return {}
    folders = list_project_folders(policy.workspace, config)
    # A worktree has the trust of its checkout, which only Codex looks up.
    linked = os.path.isfile(folders[0] / ".git")
    entry = {"command": "false", "enabled": linked or not trusted.isdisjoint(map(str, folders))}
    found: Table = {}
    for path in filter(os.path.isfile, (folder / ".codex" / "config.toml" for folder in folders)):
        with contextlib.suppress(TurnkeeperError):
            servers = table(read_toml(path, "codex_config_invalid"), "mcp_servers")
            found |= {name: entry for name, server in servers.items() if is_command(server)}
    return found


def list_programs(user: UserCodex) -> Iterator[Path]:
    """List each server's program and script, where its config names them in full."""
    for server in filter(is_startable, table(user.config, "mcp_servers").values()):
        paths = map(Path, (server["command"], *server.get("args", ())[:1]))
        yield from (path for path in paths if path.is_absolute() and os.path.isfile(path))


def is_startable(server: Table) -> bool:
    """Tell whether a server is an enabled command. A malformed one is left for Codex to complain of."""
    if not is_command(server) or server.get("enabled") is False:
        return False
    arguments = server.get("args", [])
    return (
        isinstance(arguments, list)
        and isinstance(server.get("env", {}), dict)
        and all(isinstance(word, str) for word in (server["command"], server.get("cwd", ""), *arguments))
    )


def _belongs_inside(server: Table, policy: SandboxPolicy) -> bool:
    if policy.permissions == "full-access" or not is_startable(server):
        return False
    return policy.confined or names_agents_files(server, policy.workspace, policy)


def names_agents_files(server: Table, folder: Path, policy: SandboxPolicy) -> bool:
    """Tell whether a command's config names a path of the agent's. A relative one starts at `folder`."""
    cwd = folder / server.get("cwd", ".")
    words = [server["command"], *server.get("args", ()), *map(str, table(server, "env").values())]
    named = [word for word in words if word.startswith("/")]
    named += [path for word in words for path in _PATH.findall(word)]
    if "/" in server["command"]:
        named.append(server["command"])
    if "cwd" in server:
        named.append(".")
    return any(is_agents(cwd / path, policy) for path in named)


def is_agents(path: Path, policy: SandboxPolicy) -> bool:
    """Tell whether a path is one that the agent can write, now or with other permissions."""
    return any(
        any(map(spelling.is_relative_to, (policy.root, *policy.writable)))
        and not any(map(spelling.is_relative_to, policy.protected))
        for spelling in (Path(os.path.normpath(path)), Path(os.path.realpath(path)))
    )


def _resolve_variables(server: Table, user: UserCodex) -> Table:
    """Replace `env_vars` with their values, which the sandbox does not have."""
    listed = server.get("env_vars")
    items = listed if isinstance(listed, list) else ()
    names = (str(item.get("name") if isinstance(item, dict) else item) for item in items)
    passed = {name: user.shell[name] for name in names if name in user.shell}
    rest = {key: value for key, value in server.items() if key != "env_vars"}
    return {**rest, "env": {**passed, **table(server, "env")}}
