"""What the form for a new session offers to a caller."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from turnkeeper.agents.definitions import list_agents
from turnkeeper.api.auth import Caller
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import CODEX
from turnkeeper.api.sessions import Session
from turnkeeper.server.console.rendering import render_regions
from turnkeeper.settings import Settings
from turnkeeper.workspace.folders import usable_folder


async def render_form(settings: Settings, caller: Caller, recent: Sequence[Session]) -> dict[str, str]:
    """Render the form's regions. It suggests the places of `recent` sessions that it would accept."""
    in_folder = caller.admin and not settings.temporal
    if in_folder:
        folders = dict.fromkeys(session.workspace for session in recent if not session.source)
        places = await asyncio.to_thread(list, _select_usable(folders, settings.home))
    elif caller.admin:
        places = list(dict.fromkeys(session.source.repository for session in recent if session.source))
    else:
        places = list(caller.grants.repositories)
    agents = [CODEX, *list_agents(settings)]
    return await render_regions(
        "views/new-session", caller=caller, in_folder=in_folder, places=places, agents=agents
    )


def _select_usable(folders: Iterable[str], data_folder: Path) -> Iterator[str]:
    for folder in folders:
        with suppress(TurnkeeperError):
            usable_folder(folder, writing=False, data_folder=data_folder)
            yield folder
