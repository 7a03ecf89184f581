"""Holds uploads and restores to `max_disk`. The sandbox's monitor sees only what commands write."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.limits import list_written_folders, plan_limits
from turnkeeper.formatting import format_size
from turnkeeper.runtime.context import Storage
from turnkeeper.sandbox.disk import measure_disk
from turnkeeper.store.queries import StoredSession
from turnkeeper.workspace.space import require_space


@dataclass(frozen=True)
class DiskBudget:
    """How much may be added to a session's workspace."""

    workspace: Path
    session_folder: Path
    # None for a folder of the user's.
    limit: int | None
    # What a write replaces goes to the trash, so that must count too.
    in_trash: int = 0

    def require_room(self, size: int) -> None:
        """Refuse to add so many bytes if the session or its disk has no room for them. It blocks."""
        require_space(self.workspace, size)
        if self.limit is None:
            return
        left = self.limit - self.in_trash - size
        # Measuring is slow, and a session cannot have more than its whole disk holds.
        may_be_over = shutil.disk_usage(self.workspace).used > left
        if may_be_over and measure_disk(list_written_folders(self.session_folder)) > left:
            raise self._past_limit(size)

    def require_possible(self, size: int) -> None:
        """Refuse a file that is larger than the whole limit. It measures nothing."""
        if self.limit is not None and size > self.limit:
            raise self._past_limit(size)

    def _past_limit(self, size: int) -> TurnkeeperError:
        limit = format_size(self.limit or 0)
        detail = f"{format_size(size)} more would take the session past its `max_disk` of {limit}."
        if self.in_trash:
            detail += f" That counts its {format_size(self.in_trash)} in the trash."
        hint = "Delete some of its files, or its entries in `turnkeeper trash ls`, or have `max_disk` raised."
        return TurnkeeperError.of("resource_limit", detail, hint=hint, limit="max_disk")


async def load_disk_budget(rt: Storage, session: StoredSession, *, restoring: str = "") -> DiskBudget:
    """Return a session's budget. The entry that it is `restoring` is not counted a second time."""
    workspace = Path(session.workspace)
    folder = rt.settings.session_folder(session.id)
    if not workspace.is_relative_to(folder):
        return DiskBudget(workspace, folder, None)
    limit = plan_limits(rt.settings, await rt.secret_store.options(session)).disk
    sizes = await rt.trash.measure_entries(session.id)
    sizes.pop(restoring, None)
    return DiskBudget(workspace, folder, limit, sum(sizes.values()))
