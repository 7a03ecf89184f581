"""A uvicorn server that runs as one task among others."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from starlette.types import ASGIApp


class EmbeddedServer(uvicorn.Server):
    """Serves HTTP, and leaves signals to its owner, who has work to end before connections close."""

    def __init__(self, app: ASGIApp, **config: Any) -> None:
        super().__init__(
            uvicorn.Config(app, lifespan="off", ws="none", log_config=None, access_log=False, **config)
        )

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield
