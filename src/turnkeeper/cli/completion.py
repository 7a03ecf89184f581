"""Completes the names of sessions and tasks in the shell."""

from collections.abc import Callable, Iterable
from contextlib import suppress

import click
from click.shell_completion import CompletionItem

from turnkeeper.client import Client, TurnkeeperError

_NEWEST = 200
_SUBJECTS: dict[str, Callable[[Client], Iterable[str]]] = {
    "session": lambda client: (each.name or each.id for each in client.sessions(limit=_NEWEST).items),
    "trigger": lambda client: (each.name for each in client.triggers().items),
    "task": lambda client: (each.name for each in client.tasks(limit=_NEWEST).items),
}


class _Name(click.types.StringParamType):
    def __init__(self, subject: str) -> None:
        self._list_names = _SUBJECTS[subject]

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        with suppress(TurnkeeperError):
            client = Client(patience=0)
            # A key press must not start a server, which would take up queued work.
            if (local := client.endpoint.local) is None or local.running():
                names = self._list_names(client)
                # Bash inserts a completion unquoted.
                return [
                    CompletionItem(name) for name in names if name.startswith(incomplete) and _is_plain(name)
                ]
        return []


def _is_plain(name: str) -> bool:
    return all(character.isalnum() or character in "-_./" for character in name)


def add_name_completion(command: click.Command) -> None:
    """Have each parameter that names a session, a task or a trigger complete to those that exist."""
    for parameter in command.params:
        subject = "session" if "--session" in parameter.opts else (parameter.name or "").removesuffix("s")
        if subject in _SUBJECTS and parameter.type is click.STRING:
            parameter.type = _Name(subject)
    for child in command.commands.values() if isinstance(command, click.Group) else ():
        add_name_completion(child)
