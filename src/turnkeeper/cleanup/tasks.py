"""Removes the tasks whose sessions retention has ended, and what a crash left of a task or a trigger."""

import time
from collections.abc import AsyncIterator
from itertools import chain

from turnkeeper.cleanup.orphans import NEW_FOLDER_SECONDS, is_older
from turnkeeper.cleanup.sweep import Sweep
from turnkeeper.cleanup.usage import measure
from turnkeeper.store.queries import StoredSession
from turnkeeper.tasks import control
from turnkeeper.tasks.record import TaskRecord
from turnkeeper.tasks.store import TaskStore
from turnkeeper.tasks.workspaces import find_session
from turnkeeper.triggers.store import TriggerStore
from turnkeeper.workspace.executor import in_thread

PAGE = 200


async def is_needed_by_task(sweep: Sweep, session: StoredSession) -> bool:
    """Tell whether a session's task may go on. Between two steps or rounds, the session looks unused."""
    task_id = session.options.metadata.get("task")
    return bool(task_id and await TaskStore(sweep.rt).is_active(task_id))


async def remove_old_tasks(sweep: Sweep) -> None:
    settings = sweep.rt.settings
    # Listed first, so that a task made meanwhile is not taken for a leftover.
    folders = chain(settings.sessions.glob("task_*"), settings.sessions.glob("trigger_*"))
    orphans = {folder.name: folder for folder in await in_thread(list, folders)}
    for trigger_id in await TriggerStore(sweep.rt).read_due_times():
        orphans.pop(trigger_id, None)
    async for task in _list_tasks(sweep):
        orphans.pop(task.id, None)
        if await _has_expired(sweep, task):
            folder = settings.session_folder(task.id)
            with sweep.keeping_on_error("task", folder):
                size = await in_thread(measure, folder)
                if not sweep.dry_run:
                    await control.remove(sweep.rt, task, operation="gc")
                sweep.count("task", folder, None, size)
    for folder in orphans.values():
        if is_older(folder, NEW_FOLDER_SECONDS):
            with sweep.keeping_on_error("task", folder):
                await sweep.remove("task", folder, None)


async def _has_expired(sweep: Sweep, task: TaskRecord) -> bool:
    """A task goes only after all its sessions, each of which stays for as long as it has unsaved work."""
    days = sweep.rt.settings.retention_days
    if not (days and task.ended_at and time.time() - task.ended_at > days * 86400):
        return False
    # In a dry run, these are still there.
    leaving = {item.session_id for item in sweep.removed if item.kind == "history"}
    staying = [each.session_id for each in task.candidates if each.session_id not in leaving]
    return not any([await find_session(sweep.rt, session_id) for session_id in staying])


async def _list_tasks(sweep: Sweep) -> AsyncIterator[TaskRecord]:
    before = None
    while page := await TaskStore(sweep.rt).list_newest(limit=PAGE, before=before):
        for task in page:
            yield task
        before = page[-1].id
