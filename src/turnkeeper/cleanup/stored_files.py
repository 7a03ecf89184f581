"""Frees the room that old trash and repeated content take."""

import time

from turnkeeper.cleanup.sweep import Sweep
from turnkeeper.workspace.duplicates import WORTHWHILE_BYTES, link_duplicates
from turnkeeper.workspace.executor import in_thread


async def remove_old_trash(sweep: Sweep) -> None:
    trash = sweep.rt.trash
    oldest_kept = time.time() - sweep.rt.settings.trash_days * 86400
    for record in await trash.records():
        if record.time < oldest_kept:
            path = trash.local.entry(record.id).folder
            with sweep.keeping_on_error("trash", path, record.cause.session_id):
                if not sweep.dry_run:
                    await trash.remove(record.id)
                sweep.count("trash", path, record.cause.session_id, record.size)


async def link_equal_checkpoints(sweep: Sweep) -> None:
    """Hard-link equal checkpoint objects. Sessions in one repository store the same untracked files."""
    sessions = sweep.rt.settings.sessions
    freed = await in_thread(
        lambda: link_duplicates(sorted(sessions.glob("*/checkpoints/objects")), dry_run=sweep.dry_run)
    )
    if freed >= WORTHWHILE_BYTES:
        sweep.count("duplicates", sessions, None, freed)
