"""The trash: what commands overwrote or deleted."""

from typing import Annotated

from fastapi import Query

from turnkeeper.api.sessions import Page
from turnkeeper.api.trash import Emptied, Restore, Restored, TrashItem
from turnkeeper.server.context import Rt, TheCaller
from turnkeeper.server.routing import Router
from turnkeeper.sessions import trash

router = Router()


@router.route("GET", "/trash", members=True)
async def list_trash(
    rt: Rt, caller: TheCaller, session: Annotated[str | None, Query(description="A session's id")] = None
) -> Page[TrashItem]:
    """List the trash, newest first. A member gets only the entries of their own sessions."""
    return Page(await trash.list_items(rt, caller, session))


@router.route("POST", "/trash/{entry}/restore", members=True)
async def restore_from_trash(rt: Rt, caller: TheCaller, entry: str, body: Restore) -> Restored:
    """Put the files back. What they replace goes to the trash too."""
    return await trash.restore(rt, caller, entry, body)


@router.route("DELETE", "/trash/{entry}", members=True)
async def delete_from_trash(rt: Rt, caller: TheCaller, entry: str) -> Emptied:
    """Delete one entry for good."""
    return await trash.empty(rt, caller, entry)


@router.route("DELETE", "/trash", members=True)
async def empty_trash(rt: Rt, caller: TheCaller) -> Emptied:
    """Delete for good every entry that the caller sees."""
    return await trash.empty(rt, caller, None)
