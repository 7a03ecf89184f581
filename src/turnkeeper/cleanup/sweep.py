"""One run of the clean-up: what it may do, and the account of what it did."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from turnkeeper.api.admin import CleanUp, GarbageKind, Kept, Removed
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.cleanup.usage import measure
from turnkeeper.files import remove_tree
from turnkeeper.runtime.context import Runtime
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.git import printable

# These say that something is still needed. Any other error is a failure.
_REFUSALS = ("work_unsaved", "session_busy", "unpublished")


@dataclass
class Sweep:
    """One run of the clean-up, with what it has removed and kept so far."""

    rt: Runtime
    dry_run: bool
    removed: list[Removed] = field(default_factory=list)
    kept: list[Kept] = field(default_factory=list)

    @contextlib.contextmanager
    def keeping_on_error(
        self, kind: GarbageKind, path: Path, session_id: str | None = None
    ) -> Iterator[None]:
        """Guard the removal of one thing.

        An error inside keeps this one thing, with the error as the reason, and the run goes on.
        """
        try:
            yield
        except TurnkeeperError as error:
            if error.code != "session_not_found":
                self.keep(kind, path, session_id, error.problem.detail, failed=error.code not in _REFUSALS)
        except (OSError, ValueError, RecursionError) as error:
            self.keep(kind, path, session_id, str(error), failed=True)

    async def remove(
        self, kind: GarbageKind, path: Path, session_id: str | None, how: Callable[[], object] | None = None
    ) -> None:
        # Our own folders have no links on the way, so one here leads to something that is not ours.
        if path.parent.resolve() != path.parent:
            self.keep(kind, path, session_id, "The way to it leads through a link.")
            return
        size = await in_thread(measure, path)
        if not self.dry_run:
            await in_thread(how or (lambda: remove_tree(path)))
        self.count(kind, path, session_id, size)

    def count(self, kind: GarbageKind, path: Path, session_id: str | None, size: int) -> None:
        self.removed.append(Removed(kind, printable(str(path)), session_id, size))

    def keep(
        self, kind: GarbageKind, path: Path, session_id: str | None, reason: str, *, failed: bool = False
    ) -> None:
        self.kept.append(Kept(kind, printable(str(path)), session_id, printable(reason), failed))

    def result(self) -> CleanUp:
        return CleanUp(self.dry_run, sum(item.bytes for item in self.removed), self.removed, self.kept)


def require_unused(folder: Path) -> None:
    """Refuse a folder that is some process's working directory.

    A command in the background, or the user's own shell, may be at work there. It blocks.
    """
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            if Path(psutil.Process(pid).cwd()).is_relative_to(folder):
                raise TurnkeeperError.of("session_busy", f"Process {pid} is working in the folder.")
