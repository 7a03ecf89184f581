"""Works out a session's limits and network rules from its options and the settings."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import psutil

from turnkeeper.api.options import Options
from turnkeeper.api.sizes import to_bytes
from turnkeeper.sandbox.gateway.channel import HOLD_SECONDS, NetworkRules
from turnkeeper.sandbox.gateway.upstream import read_proxies
from turnkeeper.sandbox.instance import Sandbox
from turnkeeper.sandbox.limits import LimitMonitor, Limits
from turnkeeper.settings import Settings

# The parts of a session's folder that its commands write.
_WRITTEN = ("worktree", "git", "tmp", "var-tmp", "overlays")


def plan_limits(settings: Settings, options: Options) -> Limits:
    """Return the session's limits, or else the server's, or else half of the memory and of the disk."""
    existing = next(folder for folder in (settings.home, *settings.home.parents) if folder.exists())
    return Limits(
        memory=to_bytes(options.max_memory or settings.max_memory or psutil.virtual_memory().total // 2),
        processes=options.max_processes or settings.max_processes,
        disk=to_bytes(options.max_disk or settings.max_disk or shutil.disk_usage(existing).total // 2),
    )


def list_written_folders(session_folder: Path) -> list[Path]:
    return [session_folder / name for name in _WRITTEN]


def create_monitor(sandbox: Sandbox, limits: Limits, session_folder: Path) -> LimitMonitor:
    folders = list_written_folders(session_folder)
    return LimitMonitor(sandbox, limits, folders, excess=session_folder / "disk-excess.json")


def plan_network_rules(options: Options, shell: Mapping[str, str]) -> NetworkRules:
    return NetworkRules(
        allow_hosts=tuple(options.allow_hosts),
        hold_seconds=HOLD_SECONDS if options.approvals == "ask" else 0,
        proxies=read_proxies(shell),
    )
