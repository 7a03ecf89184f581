"""The real provider of a live run. Its key stays in this process."""

from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field
from typing import Self

import httpx2
import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.user_config import Table, UserCodex, table
from turnkeeper.evals.model.toolbox import Json
from turnkeeper.evals.scrubbing import Scrubber
from turnkeeper.testing.model import SCRIPTED_HEADER
from turnkeeper.testing.steps import HttpFault, ModelRequest

_OPENAI = "https://api.openai.com/v1"
# They describe the hop from Codex to the proxy.
_NOT_FORWARDED = ("authorization", "host", "content-length", "content-type", "accept-encoding", "connection")
_PATIENCE = ("request_max_retries", "stream_max_retries", "stream_idle_timeout_ms")
_MAX_EVENT_BYTES = 64 << 20


def _cannot_carry(login: str) -> TurnkeeperError:
    return TurnkeeperError.of("login_unsupported", f"The model proxy cannot carry {login}.")


def _variable(environ: Mapping[str, str], name: str) -> str:
    if not environ.get(name):
        detail = f"The provider's key is to be in the variable {name}, which is not set."
        raise TurnkeeperError.of("not_logged_in", detail, hint=f"Export {name} and try again.")
    return environ[name]


def _openai_key(user: UserCodex) -> str:
    try:
        login = msgspec.json.decode(user.login or b"{}", type=Table)
    except msgspec.DecodeError:
        login = {}
    places = (user.shell.get("CODEX_API_KEY"), user.shell.get("OPENAI_API_KEY"), login.get("OPENAI_API_KEY"))
    if key := next(filter(None, places), None):
        return str(key)
    if login:
        raise _cannot_carry("a ChatGPT login")
    hint = "Export OPENAI_API_KEY, give --base-url, or run with `--scripted good`, which needs no key."
    raise TurnkeeperError.of("not_logged_in", "A live run needs an API key, and there is none.", hint=hint)


@dataclass(frozen=True)
class Provider:
    base_url: str
    key: str | None = field(default=None, repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    query: dict[str, str] = field(default_factory=dict, repr=False)
    secrets: frozenset[str] = field(default=frozenset(), repr=False)
    # How Codex is to wait and retry.
    patience: Table = field(default_factory=dict)

    @classmethod
    def choose(
        cls, user: UserCodex, environ: Mapping[str, str], base_url: str | None, key_variable: str | None
    ) -> Self:
        """The one at `base_url`, which gets no key unless one is named; or else the user's own."""
        entry = {} if base_url else user.provider
        is_openai = not base_url and user.provider_name == "openai"
        if "auth" in entry or "aws" in entry or (not base_url and "bedrock" in user.provider_name):
            raise _cannot_carry(f"the login of {user.provider_name!r}, which a command or AWS provides")
        key = entry.get("experimental_bearer_token")
        if variable := key_variable or entry.get("env_key"):
            key = _variable(environ, variable)
        elif not key and entry.get("requires_openai_auth", is_openai):
            key = _openai_key(user)
        usual = user.config.get("openai_base_url") or environ.get("OPENAI_BASE_URL") or _OPENAI
        url = str(base_url or entry.get("base_url") or (usual if is_openai else ""))
        if not url.startswith(("http://", "https://")):
            detail = f"The provider's base URL is {url!r}, which is no HTTP URL."
            raise TurnkeeperError.of("invalid_request", detail, hint="Give --base-url.")
        named = table(entry, "env_http_headers").items()
        passed = {header: environ[name] for header, name in named if name in environ}
        headers = {**table(entry, "http_headers"), **passed}
        if key:
            headers["authorization"] = f"Bearer {key}"
        secrets = {key or "", httpx2.URL(url).password, *passed.values(), *user.secrets()}
        patience = {name: entry[name] for name in _PATIENCE if name in entry}
        return cls(url.rstrip("/"), key, headers, table(entry, "query_params"), frozenset(secrets), patience)

    @property
    def public_url(self) -> str:
        return str(httpx2.URL(self.base_url).copy_with(userinfo=b"", query=None))


class LiveModel:
    def __init__(self, provider: Provider) -> None:
        self._provider, self._scrubber = provider, Scrubber(provider.secrets)
        self.client = httpx2.AsyncClient(
            # The trial's budget ends a call that takes too long.
            timeout=httpx2.Timeout(None, connect=30),
            limits=httpx2.Limits(max_connections=None),
            trust_env=httpx2.URL(provider.base_url).host not in ("127.0.0.1", "localhost", "::1"),
        )
        # Whether the provider turned out to be `turnkeeper.testing`'s.
        self.scripted = False

    async def __call__(self, request: ModelRequest) -> AsyncGenerator[Json]:
        provider = self._provider
        headers = httpx2.Headers({k: v for k, v in request.headers.items() if k not in _NOT_FORWARDED})
        headers.update(provider.headers)
        url = f"{provider.base_url}/responses"
        try:
            async with self.client.stream(
                "POST", url, json=request.body, headers=headers, params=provider.query or None
            ) as response:
                self.scripted |= SCRIPTED_HEADER in response.headers
                if not response.is_success:
                    await response.aread()
                    raise HttpFault(response.status_code, self._scrubber.json(_error_in(response.text)))
                async for event in httpx2.EventSource(response, _MAX_EVENT_BYTES):
                    if event.data.startswith("{"):
                        yield self._scrubber.json(msgspec.json.decode(event.data))
        except (httpx2.HTTPError, msgspec.DecodeError) as error:
            reason = f"{provider.public_url} failed: {type(error).__name__}: {error}"
            raise HttpFault(502, {"message": self._scrubber.json(reason)}) from error


def _error_in(body: str) -> Json:
    try:
        return msgspec.convert(msgspec.json.decode(body, type=Json).get("error"), Json)
    except msgspec.DecodeError:
        return {"message": body}
