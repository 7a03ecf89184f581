"""What commands do when a cluster refuses a folder: they name the repository that it is a checkout of."""

from pathlib import Path
from typing import Any

from turnkeeper.api.sessions import Session
from turnkeeper.cli.output import note
from turnkeeper.client import Client, TurnkeeperError
from turnkeeper.formatting import join_names
from turnkeeper.workspace.clones.checkouts import Checkout


def find_remote_url(folder: str | Path) -> str:
    return Checkout.find(Path(folder).resolve()).url


def create_in_clone(client: Client, folder: str, name: str | None, options: dict[str, Any]) -> Session:
    """Create a session in a clone of the folder's remote.

    Refuses where the clone would not have what the user sees.
    """
    checkout = Checkout.find(Path(folder).resolve())
    head = checkout.pushed_head()
    changes = checkout.changes()
    edited = [change.path for change in changes if change.tracked]
    if not options.get("ref") and (edited or head is None):
        lacking = (
            f"your changes to {join_names(edited)}" if edited else "the commits that you have not pushed"
        )
        raise TurnkeeperError.of(
            "repository_required",
            f"A cluster's session works in a clone of {checkout.url}, which would lack {lacking}.",
            hint="Commit and push, or go without them with --ref BRANCH. To send them along, run "
            "`turnkeeper handoff create -C . -o FILE` and `turnkeeper handoff resume FILE` in the checkout.",
        )
    # A clone is the session's own already.
    place: dict[str, Any] = {"worktree": False, "repository": checkout.url, "ref": options.get("ref") or head}
    session = client.create_session(None, name, **options | place)
    untracked = [change.path for change in changes if not change.tracked]
    note(
        f"Working in a clone of {checkout.url}"
        + (f", without {join_names(untracked)}." if untracked else ".")
    )
    return session
