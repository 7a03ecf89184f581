"""Refuses a config through which the agent could choose what Codex runs or reads outside the sandbox."""

import os
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.config import FILE_KEYS
from turnkeeper.codex.config_defaults import expand_path
from turnkeeper.codex.layers import Layers
from turnkeeper.codex.mcp_servers import is_agents, is_startable, names_agents_files
from turnkeeper.codex.user_config import UserCodex, table
from turnkeeper.sandbox.policy import SandboxPolicy


def require_out_of_reach(user: UserCodex, layers: Layers, policy: SandboxPolicy) -> None:
    if policy.permissions == "full-access":
        return
    auth = table(user.provider, "auth")
    if is_startable(auth) and names_agents_files(auth, user.home, policy):
        detail = (
            f"The `auth` command of the provider {user.provider_name} runs outside the sandbox, "
            "from files that the agent can write."
        )
        raise TurnkeeperError.of("codex_config_invalid", detail, hint="Move them out of the workspace.")
    for layer in layers.all:
        for key in (key for key in FILE_KEYS if isinstance(layer.config.get(key), str)):
            path = Path(expand_path(layer.config[key], layer.folder, user.user_home))
            target = Path(os.path.realpath(path))
            if path != target and is_agents(path, policy) and not policy.may_read(target):
                detail = f"`{key}` in {layer.name} names {path}, which links to a hidden file."
                raise TurnkeeperError.of("codex_config_invalid", detail, hint="Remove the link.")
