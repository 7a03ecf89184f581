"""Reads a new session's sandbox options from Codex's config, for those that the caller leaves out.

The user's own config may open folders and the network, but never gives full access. A repository's can
only narrow what the user's allows.
"""

import os
from pathlib import Path
from typing import Any

from turnkeeper.api.options import Permissions
from turnkeeper.codex.layers import Layer, Layers
from turnkeeper.codex.user_config import Table, table

_MODES: dict[str, Permissions] = {
    "read-only": "read-only",
    "workspace-write": "workspace-write",
    "danger-full-access": "full-access",
}
BUILT_IN_PROFILES: dict[str, Permissions] = {
    ":read-only": "read-only",
    ":workspace": "workspace-write",
    ":danger-full-access": "full-access",
}
NETWORK = "sandbox_workspace_write.network_access"
WRITABLE_ROOTS = "sandbox_workspace_write.writable_roots"


def read_default_options(layers: Layers, home: str) -> dict[str, Any]:
    """Return `permissions`, `approvals`, `network` and `writable`. `home` is what `~` stands for."""
    modes = [mode for layer in layers.own if (mode := read_permissions(layer, layers.own_config))][-1:]
    modes += filter(None, (read_permissions(layer, layers.config) for layer in layers.repository))
    policies = (layers.own_config.get("approval_policy"), layers.config.get("approval_policy"))
    network = False
    writable: list[str] = []
    for layer in layers.all:
        may_widen = layer.source != "repository"
        if (allowed := layer.get(NETWORK)) is not None:
            network = allowed is True and (network or may_widen)
        if layer.get(WRITABLE_ROOTS) is not None:
            writable = [root for root in list_writable_roots(layer, home) if root in writable or may_widen]
    return {
        "permissions": "read-only" if "read-only" in modes else "workspace-write",
        "approvals": "deny" if "never" in policies else "ask",
        "network": network,
        "writable": writable,
    }


def read_permissions(layer: Layer, config: Table) -> Permissions | None:
    """Return what one layer allows; None if it does not say. `config` has the permission profiles."""
    mode = _MODES.get(str(layer.get("sandbox_mode")))
    name = layer.get("default_permissions")
    if name is None or mode == "read-only":
        return mode
    return _judge_profile(str(name), table(config, "permissions"))


def _judge_profile(name: str, profiles: Table) -> Permissions:
    """Return the nearest of our permissions: read-only, unless the profile writes the whole workspace."""
    if name in BUILT_IN_PROFILES:
        return BUILT_IN_PROFILES[name]
    profile = table(profiles, name)
    access = table(profile, "filesystem").get(":workspace_roots")
    if isinstance(access, dict):
        access = access.get(".")
    if access is None and "extends" in profile:
        # Without this one, so that a cycle ends.
        others = {key: value for key, value in profiles.items() if key != name}
        return _judge_profile(str(profile["extends"]), others)
    return "workspace-write" if access == "write" else "read-only"


def list_writable_roots(layer: Layer, home: str) -> list[str]:
    listed = layer.get(WRITABLE_ROOTS)
    paths = (
        (expand_path(str(root), layer.folder, home) for root in listed) if isinstance(listed, list) else ()
    )
    return list(map(os.path.realpath, paths))


def expand_path(path: str, folder: Path, home: str) -> str:
    """Return a path from the config in `folder` as Codex reads it."""
    first, _, rest = path.partition("/")
    return os.path.normpath(Path(home, rest) if first == "~" else folder / path)
