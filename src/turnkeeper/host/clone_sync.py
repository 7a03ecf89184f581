"""Fetches a `repository` session's files before a turn, and saves them in the commit that ends it."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from turnkeeper.api import payloads as p
from turnkeeper.api.changes import MAX_NAMED, Skipped
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.formatting import describe_skipped
from turnkeeper.journal import decisions as d
from turnkeeper.runtime.clone_store import CloneStore
from turnkeeper.runtime.writer import SessionWriter

RESTORED = (
    "The workspace was rebuilt, perhaps on another machine. Its files are as they were last saved, "
    "but ignored files, such as installed packages and build output, and running commands are gone."
)


class CloneSync:
    """Keeps one host's copy of a clone current. Only a turn or a lease's holder changes the files."""

    def __init__(
        self, writer: SessionWriter, clones: CloneStore, stop_runners: Callable[[str], Awaitable[None]]
    ) -> None:
        self._writer = writer
        self._clones = clones
        self._stop_runners = stop_runners
        self._fetched = False
        self._reserved: d.Reserved | None = None

    async def fetch(self) -> None:
        """Bring the files up to date. If that replaces their folder, stop whatever ran in it."""
        writer = self._writer
        reserved = writer.state.reserved
        if self._fetched and self._reserved == reserved:
            return
        async with self._clones.opened(writer.session) as anew:
            self._fetched = True
            self._reserved = reserved
        if not anew:
            return
        await self._stop_runners("The session's folder was replaced.")
        # A move has been announced already.
        if writer.state.thread_id and not any(note.startswith(RESTORED) for note in writer.state.untold):
            message = "The workspace was rebuilt from the last ended turn, without its ignored files."
            await writer.record(d.notice("restored", message, turn_id=writer.turn.id, tell=RESTORED))

    async def save_with(self, notes: list[d.Noted], ended: d.TurnEnded | d.LimitReached) -> None:
        """Save the files and end or pause the turn, in one commit. A turn whose work is not saved fails."""
        writer = self._writer
        try:
            async with self._clones.saving(writer.session.source, writer.state, writer.redactor) as save:
                skipped = [Skipped(path, reason) for path, reason in sorted(save.left_out.items())]
                await writer.record(*notes, *_report_skipped(skipped, ended.turn_id), ended, also=save.job)
        except TurnkeeperError as error:
            if error.code != "save_failed":
                raise
            if isinstance(ended, d.LimitReached):
                ended = d.TurnEnded(ended.turn_id, "failed", error.problem)
            elif ended.status == "completed":
                said = writer.turn.message.text if writer.turn.message else None
                ended = replace(ended, status="failed", error=error.problem, partial=said, output=None)
            await writer.record(
                *notes, d.notice(error.code, error.problem.detail, turn_id=ended.turn_id), ended
            )


def _report_skipped(skipped: list[Skipped], turn_id: str) -> list[d.Noted]:
    if not skipped:
        return []
    message = f"Not saved, so lost if the session moves to another worker: {describe_skipped(skipped)}."
    paths = [item.path for item in skipped[:MAX_NAMED]]
    return [d.note(p.Notice("save_skipped", message=message, paths=paths), turn_id=turn_id)]
