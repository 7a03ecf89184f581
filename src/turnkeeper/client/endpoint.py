"""Where the server is, and what to do when it does not answer."""

import time
from collections.abc import Mapping
from urllib.parse import urlsplit

from turnkeeper.api.auth import is_named_token
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.client.local import LocalServer


class Endpoint:
    """The server that is named, or else this machine's, which is started if need be."""

    def __init__(
        self, url: str | None, token: str | None, patience: float, environ: Mapping[str, str]
    ) -> None:
        self.url = (url or environ.get("TURNKEEPER_URL", "")).rstrip("/")
        self.token = token or environ.get("TURNKEEPER_TOKEN", "")
        # Most likely an unset variable. A local server may ignore the token, and obey as an admin.
        if url == "" and token and not self.url:
            hint = "Give the server's URL, or `None` for this machine's server."
            raise TurnkeeperError.of(
                "settings_invalid", "The client has a token, but an empty URL.", hint=hint
            )
        self.local = None if self.url else LocalServer(environ)
        self._environ = environ
        self.patience = patience
        self.reached = False
        if self.url and not _is_http(self.url):
            raise TurnkeeperError.of("settings_invalid", f"{self.url!r} is not an http or https URL.")

    def locate(self, *, waiting: bool) -> None:
        """Find the server, starting it if need be.

        It blocks while a server starts. One who was `waiting` does not undo a `stop`.
        """
        if self.local:
            address = self.local.ensure(after_stop=not waiting)
            self.url = address.url
            self.token = self.token if is_named_token(self.token) else address.token

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"}

    @property
    def shell(self) -> dict[str, str] | None:
        """The environment to send with a session.

        Our environment means something only to a server on this machine, and only as its own user.
        """
        return (
            {name: value for name, value in self._environ.items() if _is_text(name + value)}
            if self.local and not is_named_token(self.token)
            else None
        )


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _is_text(value: str) -> bool:
    """Return whether a value can be sent as JSON.

    False for bytes that were not UTF-8, which Python keeps as surrogates.
    """
    return value.isascii() or not any("\ud800" <= character <= "\udfff" for character in value)


class Retries:
    """Decides when one call gives up on a server that has gone, counted from when it last heard from it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._failing_since: float | None = None
        self.waiting = False

    def heard(self) -> None:
        self._failing_since = None
        self._endpoint.reached = True
        self.waiting = True

    def delay_after(self, error: Exception, *, repeatable: bool = True) -> float:
        """Return how long to wait before the next attempt; raises if there should be none."""
        endpoint = self._endpoint
        now = time.monotonic()
        if isinstance(error, TurnkeeperError) and error.code != "server_unreachable":
            # A cluster's database restarts while its servers stay up.
            waited = now - (self._failing_since or now)
            if error.code != "store_unavailable" or not repeatable or waited > endpoint.patience:
                raise error
            endpoint.reached = True
        self._failing_since = self._failing_since or now
        self.waiting = True
        # A named server that has never answered is more likely a wrong URL than a restart.
        patience = endpoint.patience if endpoint.reached or endpoint.local else min(endpoint.patience, 2)
        if not repeatable or now - self._failing_since > patience:
            doubt = "" if repeatable else " It may or may not have acted on the request."
            crash = endpoint.local and endpoint.local.crash
            cause = f" The server crashed: {crash.detail}" if crash else ""
            raise TurnkeeperError.of(
                "server_unreachable", f"{endpoint.url}: {error}.{doubt}{cause}"
            ) from error
        return min(0.02 + (now - self._failing_since) / 4, 1)
