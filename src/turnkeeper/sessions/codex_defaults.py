"""Fills in the options that a caller leaves to their Codex config."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import UNSET

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import CODEX, NewOptions, Options, merge_options, option_fields
from turnkeeper.codex.config_defaults import read_default_options
from turnkeeper.codex.launch import user_codex
from turnkeeper.codex.layers import read_layers
from turnkeeper.sessions.validation import checked_options
from turnkeeper.settings import Settings
from turnkeeper.workspace.folders import usable_folder


def complete_options(new: NewOptions, workspace: str | None, settings: Settings) -> Options:
    """Return a new session's checked options. `workspace` is None for one that works in a clone."""
    given = {name: value for name, value in option_fields(new).items() if value is not UNSET}
    options = checked_options(Options(**given), settings)
    if options.agent != CODEX:
        return options
    defaults = _read_defaults(options, workspace)
    chosen = {name: given.get(name, defaults[name]) for name in ("permissions", "approvals")}
    # A confined session may be a member's, and the config is the server owner's.
    if chosen["permissions"] == "workspace-write" and not options.confined:
        chosen["network"] = given.get("network", defaults["network"])
        usable = (root for root in defaults["writable"] if _is_usable(root, settings))
        chosen["writable"] = list(dict.fromkeys((*options.writable, *usable)))
    return merge_options(options, chosen)


def narrow_to_profile(current: Options, changes: Mapping[str, Any], workspace: str) -> dict[str, Any]:
    """Return a change of options. If it picks a read-only profile and no `permissions`, it is read-only."""
    if changes.get("profile") in (None, current.profile):
        return dict(changes)
    defaults = _read_defaults(merge_options(current, changes), workspace)
    return (
        {"permissions": "read-only", **changes} if defaults["permissions"] == "read-only" else dict(changes)
    )


def _read_defaults(options: Options, workspace: str | None) -> dict[str, Any]:
    user = user_codex(options)
    layers = read_layers(
        user, Path(os.path.realpath(workspace)) if workspace and "\0" not in workspace else None
    )
    return read_default_options(layers, user.user_home)


def _is_usable(root: str, settings: Settings) -> bool:
    """Tell whether a session may write to a folder. One that it may not is reported when Codex starts."""
    with contextlib.suppress(TurnkeeperError):
        return bool(usable_folder(root, writing=True, data_folder=settings.home))
    return False
