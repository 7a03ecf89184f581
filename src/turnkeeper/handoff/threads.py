"""Packs a thread of the user's own Codex, with the work in its folder, for a server that cannot read them."""

from functools import partial
from pathlib import Path

import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.handoff import NewHandoff
from turnkeeper.api.replay import NewImport
from turnkeeper.files import replacing
from turnkeeper.handoff.creating import hand_off
from turnkeeper.host.pool import local_runtime
from turnkeeper.runtime.context import open_storage
from turnkeeper.sessions.importing import import_thread
from turnkeeper.settings import Settings

_BY_HAND = "Import it on this machine, where `handoff create` can --exclude or --include each file."


async def hand_off_thread(settings: Settings, new: NewImport, file: Path) -> Path:
    """Write a Codex thread as a handoff.

    It is imported into a store beside `file`, and handed off from there. Returns the thread's folder.
    """
    alone = msgspec.structs.replace(
        settings, home=file.parent / "data", database_url=None, temporal=None, spares=0
    )
    with open_storage(alone) as storage:
        async with local_runtime(storage) as (rt, _):
            session = await import_thread(rt, new)
            try:
                await hand_off(
                    rt, session, NewHandoff(exclude=(str(settings.home),)), partial(replacing, file)
                )
            except TurnkeeperError as error:
                if error.code != "handoff_secret":
                    raise
                raise TurnkeeperError(msgspec.structs.replace(error.problem, hint=_BY_HAND)) from error
    return Path(session.workspace)
