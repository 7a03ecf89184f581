"""Homes, processes and folders that belong to no session."""

import contextlib
import os
import time
from collections.abc import Collection
from functools import partial
from pathlib import Path

from turnkeeper.cleanup.sweep import Sweep, require_unused
from turnkeeper.cleanup.usage import list_folders
from turnkeeper.codex.home import Home
from turnkeeper.codex.process import discard_homes
from turnkeeper.handoff.scratch import discard_scratch, is_abandoned, scratch_root
from turnkeeper.process.tracking import end_processes, find_process_groups
from turnkeeper.sessions.removal import trash_clone, trash_folder
from turnkeeper.sessions.worktrees import remove_session_folder, require_saved
from turnkeeper.workspace.checkpoints.seeds import Seed, seeds_folder
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.trash.entries import Cause, Trash

# A home is made a moment before its process starts.
NEW_HOME_SECONDS = 60
# A session's folder is filled before the session is stored. This is on top of its set-up command's time.
NEW_FOLDER_SECONDS = 3600


def is_older(folder: Path, seconds: float) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return time.time() - folder.lstat().st_mtime > seconds
    return False


async def remove_orphan_homes(sweep: Sweep) -> None:
    """Remove the Codex homes that no session uses, with the spools in them."""
    settings = sweep.rt.settings
    homes = [home for home in list_folders(settings.homes) if is_older(home, NEW_HOME_SECONDS)]
    groups = await in_thread(find_process_groups, settings)
    # Asked last, so that a session that woke meanwhile is in the answer.
    hosted = await sweep.rt.queries.needing_host()
    wanted = {process.home for session in hosted if (process := session.state.agent.process)}
    # A spare, a set-up command, or the Codex of a session that has yet to record it.
    wanted |= {group.home.name for group in groups if os.getpid() in group.parents and not group.stray}
    # A sandbox with no Codex runs a set-up command, and ends with the process that waits for it.
    marked = {group.home.name for group in groups}
    wanted |= {home.name for home in homes if home.name not in marked and Home(home).sandbox.find_init()}
    for home in homes:
        if home.name not in wanted:
            with sweep.keeping_on_error("home", home):
                await sweep.remove("home", home, None, partial(discard_homes, [home]))
    for group in groups:
        if (
            group.stray
            and not group.home.exists()
            and group.home not in homes
            and group.home.name not in wanted
        ):
            if not sweep.dry_run:
                await in_thread(end_processes, {group.home.name})
            sweep.count("processes", group.home, None, 0)


async def remove_orphan_folders(sweep: Sweep, session_ids: Collection[str]) -> None:
    """Remove what a crash left of a session that was being made or removed."""
    settings = sweep.rt.settings
    for folder in list_folders(settings.sessions):
        if folder.name in session_ids or not folder.name.startswith("ses_"):
            continue
        if not is_older(folder, settings.setup_timeout + NEW_FOLDER_SECONDS):
            continue
        with sweep.keeping_on_error("session_folder", folder):
            # If it is the database that was lost or changed, these are all that is left.
            if any(settings.rollouts(folder.name).rglob("*.jsonl*")):
                sweep.keep(
                    "session_folder", folder, None, "The folder has rollouts, which `import` can take in."
                )
                continue
            await in_thread(require_unused, folder)
            await require_saved(settings, folder.name)
            await sweep.remove(
                "session_folder", folder, None, partial(_discard, sweep.rt.trash.local, folder)
            )


def _discard(trash: Trash, folder: Path) -> None:
    cause = Cause("gc", folder.name)
    trash_folder(trash, cause, folder)
    for clone in list_folders(folder / "worktree"):
        trash_clone(trash, cause, clone)
    remove_session_folder(folder)


async def remove_unused_seeds(sweep: Sweep) -> None:
    # In a dry run, these are members still.
    leaving = {item.session_id for item in sweep.removed if item.kind in ("checkpoints", "history")}
    for seed in map(Seed, list_folders(seeds_folder(sweep.rt.settings.home))):
        with sweep.keeping_on_error("checkpoints", seed.folder):
            if await in_thread(leaving.issuperset, seed.members()):
                await sweep.remove("checkpoints", seed.folder, None, seed.remove_if_unused)


async def remove_handoff_scratch(sweep: Sweep) -> None:
    """Remove uploads that were never resumed, and drafts that a crash cut short."""
    for folder in list_folders(scratch_root(sweep.rt.settings)):
        if is_abandoned(folder):
            with sweep.keeping_on_error("handoff", folder):
                await sweep.remove("handoff", folder, None, partial(discard_scratch, folder))
