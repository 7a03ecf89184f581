"""Every operation of the API, which both clients inherit."""

import os
from collections.abc import Mapping

from turnkeeper.client.endpoint import Endpoint
from turnkeeper.client.operations.admin import AdminOperations
from turnkeeper.client.operations.execution import ExecOperations
from turnkeeper.client.operations.files import FileOperations
from turnkeeper.client.operations.transfer import TransferOperations
from turnkeeper.client.operations.triggers import TriggerOperations
from turnkeeper.client.operations.webhooks import WebhookOperations


class Api(
    AdminOperations, ExecOperations, FileOperations, TriggerOperations, TransferOperations, WebhookOperations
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
