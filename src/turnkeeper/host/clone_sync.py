"""Fetches a `repository` session's files before a turn, and saves them in the commit that ends it."""

from msgspec.structs import replace

from turnkeeper.api.changes import MAX_NAMED, Skipped
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.formatting import describe_skipped
from turnkeeper.journal import decisions as d
from turnkeeper.runners.codex.supervisor import Supervisor
from turnkeeper.runtime.writer import SessionWriter

RESTORED = (
    "The workspace was rebuilt, perhaps on another machine. Its files are as the last ended turn left them, "
    "but ignored files, such as installed packages and build output, and running commands are gone."
)


class CloneSync:
    """For one host. Only a turn or the holder of a reservation changes a session's files."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor, self._writer = supervisor, supervisor.writer
        self._fetched = False
        self._reserved: d.Reserved | None = None

    async def fetch(self) -> None:
        writer, reserved = self._writer, self._writer.state.reserved
        if self._fetched and self._reserved == reserved:
            return
        async with writer.rt.clones.opened(writer.session) as anew:
            self._fetched, self._reserved = True, reserved
        if not anew:
            return
        await self._supervisor.retire("The folder that it worked in was replaced.")
        # A move has been announced already.
        if writer.state.thread_id and not any(note.startswith(RESTORED) for note in writer.state.untold):
            message = "The workspace was rebuilt from the last ended turn, without its ignored files."
            await writer.record(d.notice("restored", message, turn_id=writer.turn.id, tell=RESTORED))


async def end_with_files(writer: SessionWriter, notes: list[d.Noted], ended: d.TurnEnded) -> None:
    """A turn whose work could not be saved does not count as completed."""
    source = writer.session.source if writer.turn.runner == "codex" else None
    try:
        async with writer.rt.clones.saving(source, writer.state, writer.redactor) as save:
            skipped = [Skipped(path, reason) for path, reason in sorted(save.left_out.items())]
            await writer.record(*notes, *_naming(skipped, ended.turn_id), ended, also=save.job)
    except TurnkeeperError as error:
        if error.code != "save_failed":
            raise
        if ended.status == "completed":
            said = writer.turn.message.text if writer.turn.message else None
            ended = replace(ended, status="failed", error=error.problem, partial=said, output=None)
        await writer.record(*notes, d.notice(error.code, error.problem.detail, turn_id=ended.turn_id), ended)


def _naming(skipped: list[Skipped], turn_id: str) -> list[d.Noted]:
    if not skipped:
        return []
    message = f"Not saved, so lost if the session moves to another worker: {describe_skipped(skipped)}."
    return [
        d.notice("save_skipped", message, turn_id=turn_id, paths=[item.path for item in skipped[:MAX_NAMED]])
    ]
