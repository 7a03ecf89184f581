"""Disk use and clean-up."""

from turnkeeper.api.admin import CleanUp, CleanUpRequest, DiskUse
from turnkeeper.cleanup.usage import disk_use
from turnkeeper.server.context import Rt, TheService
from turnkeeper.server.routing import Router
from turnkeeper.workspace.executor import in_thread

router = Router()


@router.route("POST", "/gc")
async def clean_up(service: TheService, body: CleanUpRequest) -> CleanUp:
    """Remove what is no longer needed, and say what was kept and why."""
    return await service.collector.collect(dry_run=body.dry_run, idle=body.idle)


@router.route("GET", "/disk")
async def get_disk_use(rt: Rt) -> DiskUse:
    """Measure the data folder, in bytes.

    The `parts` are `database`, `rollouts`, `worktrees`, `checkpoints`, `temporary`, `homes`, `trash` and
    `other`.
    """
    return await in_thread(disk_use, rt.settings)
