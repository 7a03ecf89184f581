"""Every operation of the API, which both clients inherit."""

import os
from collections.abc import Mapping

from turnkeeper.client.actions import ActionOperations
from turnkeeper.client.bundles import BundleOperations
from turnkeeper.client.changes import ChangeOperations
from turnkeeper.client.console import ConsoleOperations
from turnkeeper.client.endpoint import Endpoint
from turnkeeper.client.handoffs import HandoffOperations
from turnkeeper.client.operations import SessionOperations
from turnkeeper.client.recording import RecordingOperations
from turnkeeper.client.replay import ReplayOperations
from turnkeeper.client.threads import ThreadOperations
from turnkeeper.client.tokens import TokenOperations
from turnkeeper.client.upkeep import UpkeepOperations


class Api(
    ActionOperations,
    BundleOperations,
    ChangeOperations,
    ConsoleOperations,
    HandoffOperations,
    RecordingOperations,
    ReplayOperations,
    ThreadOperations,
    SessionOperations,
    TokenOperations,
    UpkeepOperations,
):
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        patience: float = 60,
        environ: Mapping[str, str] = os.environ,
    ) -> None:
        """With no `url` (or `TURNKEEPER_URL`), it uses this machine's server, and starts it if need be.

        A server that goes away is waited for, `patience` seconds at most. `environ` is the shell
        that settings are read from and that turns run with.
        """
        self.endpoint = Endpoint(url, token, patience, environ)
