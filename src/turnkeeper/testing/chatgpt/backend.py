"""Serves the routes over HTTPS on loopback, and logs a scratch user in to them."""

import json
import socket
import ssl
import threading
from pathlib import Path
from typing import Self

import trustme
import uvicorn

from turnkeeper.codex.user_config import Table
from turnkeeper.testing.chatgpt.routes import Routes


class ChatGPTBackend(Routes):
    """Answers from a `ScriptedModel`'s steps. Give it to a `Rig` in place of the model's URL."""

    def __enter__(self) -> Self:
        self._authority = trustme.CA()
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._authority.issue_cert("127.0.0.1").configure_cert(context)
        listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.url = f"https://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(
            self.build_app(),
            ssl_context_factory=lambda *_: context,
            ws="websockets-sansio",
            ws_ping_interval=None,
            lifespan="off",
            log_config=None,
            timeout_graceful_shutdown=0,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.should_exit = True
        self._thread.join()

    @property
    def codex_config(self) -> Table:
        """What sends Codex here instead of to OpenAI."""
        return {
            "chatgpt_base_url": f"{self.url}/backend-api/",
            "openai_base_url": f"{self.url}/backend-api/codex",
        }

    def log_in(self, codex_home: Path) -> dict[str, str]:
        """Write a login into a Codex home, and return the variables that Codex needs with it."""
        (codex_home / "auth.json").write_text(json.dumps(self.account.log_in()))
        certificate = codex_home.parent / "test-ca.pem"
        self._authority.cert_pem.write_to_path(str(certificate))
        return {
            "CODEX_CA_CERTIFICATE": str(certificate),
            "CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"{self.url}/oauth/token",
        }
