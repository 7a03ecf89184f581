"""Calls sessions by their names in what a command prints."""

from contextlib import suppress

from turnkeeper.cli.output import quote_for_shell
from turnkeeper.client import Client, TurnkeeperError


def find_name(client: Client, session_id: str) -> str:
    """Return the session's name as a word for the shell, or its id if the name would not lead to it."""
    with suppress(TurnkeeperError):
        name = client.session(session_id).name
        # An admin's own session of that name would come first.
        if name and not name.startswith("-") and client.session(name).id == session_id:
            return quote_for_shell(name)
    return session_id
