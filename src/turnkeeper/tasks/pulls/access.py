"""Decides whose tasks may use the server's token."""

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.forges.finding import locate
from turnkeeper.runtime.context import Storage
from turnkeeper.store import tokens


async def require_may_push(rt: Storage, owner: str | None, cloned_from: str | None, repository: str) -> None:
    """Refuse unless a task's owner may have the server push, by the rights that the owner has now."""
    rights = await tokens.find_by_name(rt.database, owner)
    if rights and rights.admin:
        return
    if rights is None or cloned_from not in rights.grants.repositories:
        detail = f"The task belongs to {owner!r}, who may no longer work on {repository}."
        raise TurnkeeperError.of("forbidden", detail)
    forge = locate(rt.settings, repository).forge
    if not forge.members:
        raise TurnkeeperError.of(
            "forbidden",
            f"A member's task may not push to {forge.url}, since CI would run its code there.",
            hint="An admin can run `turnkeeper task pr`, or set `members = true` for that forge.",
        )
