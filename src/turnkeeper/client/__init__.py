"""The Python client: `Client`, and `AsyncClient` with the same methods."""

from typing import TYPE_CHECKING, Any

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.client.blocking import Client
from turnkeeper.client.inputs import image

if TYPE_CHECKING:
    from turnkeeper.client.asynchronous import AsyncClient

__all__ = ["AsyncClient", "Client", "TurnkeeperError", "image"]


def __getattr__(name: str) -> Any:
    # Its HTTP library takes longer to import than a whole turn of the CLI.
    if name == "AsyncClient":
        from turnkeeper.client.asynchronous import AsyncClient

        return AsyncClient
    raise AttributeError(name)
