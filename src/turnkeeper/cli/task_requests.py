"""Sends requests for tasks. Where a cluster refuses their folders, it names the folders' remotes instead."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from turnkeeper.api.errors import suppress_codes
from turnkeeper.api.tasks import Task
from turnkeeper.cli.output import note
from turnkeeper.client import Client, TurnkeeperError

T = TypeVar("T")


def create_task(client: Client, prompt: str, folder: str, fields: dict[str, Any]) -> Task:
    place = {} if "repository" in fields else {"workspace": folder}
    return submit([{"input": prompt, **place, **fields}], lambda requests: client.create_task(**requests[0]))


def submit(
    requests: list[dict[str, Any]], send: Callable[[list[dict[str, Any]]], T], *, by_branch: bool = False
) -> T:
    """Send the requests. With `by_branch`, a clone starts from the current branch and not from its commit."""
    read_author = cache(_read_author)
    describe_remote = cache(_describe_remote)

    def complete(request: dict[str, Any], *, in_clone: bool) -> dict[str, Any]:
        folder = Path(request.get("workspace", "."))
        if in_clone and "workspace" in request:
            request = {**request, **describe_remote(folder, request.get("ref"), by_branch), "workspace": None}
        # The server cannot know who is asking for a clone.
        return {"author": read_author(folder), **request} if "repository" in request else request

    with suppress_codes("repository_required"):
        return send([complete(request, in_clone=False) for request in requests])
    return send([complete(request, in_clone=True) for request in requests])


def _read_author(folder: Path) -> str | None:
    from turnkeeper.workspace.git import Git
    from turnkeeper.workspace.snapshot.status import read_identity

    return read_identity(Git(folder))


def _describe_remote(folder: Path, ref: str | None, by_branch: bool) -> dict[str, Any]:
    from turnkeeper.workspace.clones.checkouts import Checkout
    from turnkeeper.workspace.snapshot.status import read_current_branch

    checkout = Checkout.find(folder.resolve())
    start = ref or (by_branch and read_current_branch(checkout.git)) or checkout.pushed_head()
    if start is None:
        detail = f"A cluster's task works in a clone of {checkout.url}, which lacks your latest commits."
        raise TurnkeeperError.of("repository_required", detail, hint="Push them, or give --ref BRANCH.")
    without = ", without your uncommitted work" if checkout.changes() else ""
    note(f"Working in a clone of {checkout.url}{without}.")
    return {"repository": checkout.url, "ref": start}
