"""The real provider of a live run. Its key stays in this process."""

from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field
from typing import Self

import httpx2
import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.codex.provider import (
    authorize,
    build_headers,
    find_base_url,
    find_key,
    read_env_headers,
    read_login,
)
from turnkeeper.codex.user_config import Table, UserCodex, table
from turnkeeper.evals.model.toolbox import Json
from turnkeeper.evals.scrubbing import Scrubber
from turnkeeper.sandbox.gateway.model_apis import KEY_HEADERS
from turnkeeper.testing.model import SCRIPTED_HEADER
from turnkeeper.testing.other_apis import OtherRequest
from turnkeeper.testing.steps import HttpFault, ModelRequest

# They describe the hop from Codex to the proxy.
_NOT_FORWARDED = (*KEY_HEADERS, "host", "content-length", "content-type", "accept-encoding", "connection")
_PATIENCE = ("request_max_retries", "stream_max_retries", "stream_idle_timeout_ms")
_MAX_EVENT_BYTES = 64 << 20


def _cannot_carry(login: str) -> TurnkeeperError:
    return TurnkeeperError.of("login_unsupported", f"The model proxy cannot carry {login}.")


def _require_variable(environ: Mapping[str, str], name: str) -> str:
    if not environ.get(name):
        detail = f"The provider's key is to be in the variable {name}, which is not set."
        raise TurnkeeperError.of("not_logged_in", detail, hint=f"Export {name} and try again.")
    return environ[name]


def _require_key(user: UserCodex) -> str:
    if variable := user.provider.get("env_key"):
        return _require_variable(user.shell, variable)
    if (key := find_key(user)) is not None:
        return key
    if read_login(user):
        raise _cannot_carry("a ChatGPT login")
    hint = "Export OPENAI_API_KEY, give --base-url, or run with `--scripted good`, which needs no key."
    raise TurnkeeperError.of("not_logged_in", "A live run needs an API key, and there is none.", hint=hint)


def _require_http(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        detail = f"The provider's base URL is {url!r}, which is no HTTP URL."
        raise TurnkeeperError.of("invalid_request", detail, hint="Give --base-url.")
    return url.rstrip("/")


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
        """Choose the provider at `base_url`, with no key unless one is named; or else the user's own."""
        key = _require_variable(environ, key_variable) if key_variable else None
        if base_url:
            url = _require_http(base_url)
            secrets = {key or "", httpx2.URL(url).password, *user.secrets()}
            return cls(url, key, authorize(key), secrets=frozenset(secrets))
        entry = user.provider
        if "auth" in entry or "aws" in entry or "bedrock" in user.provider_name:
            raise _cannot_carry(f"the login of {user.provider_name!r}, which a command or AWS provides")
        key = key or _require_key(user) or None
        url = _require_http(find_base_url(user) or "")
        secrets = {key or "", httpx2.URL(url).password, *read_env_headers(user).values(), *user.secrets()}
        patience = {name: entry[name] for name in _PATIENCE if name in entry}
        return cls(
            url, key, build_headers(user, key), table(entry, "query_params"), frozenset(secrets), patience
        )

    @classmethod
    def at(cls, url: str, key: str, headers: dict[str, str]) -> Self:
        return cls(_require_http(url), key, headers, secrets=frozenset({key, httpx2.URL(url).password}))

    @property
    def public_url(self) -> str:
        return str(httpx2.URL(self.base_url).copy_with(userinfo=b"", query=None))


class LiveModel:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._scrubber = Scrubber(provider.secrets)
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
        other = request if isinstance(request, OtherRequest) else None
        url = provider.base_url + (other.path if other else "/responses")
        try:
            async with self.client.stream(
                "POST", url, json=request.body, headers=headers, params=provider.query or None
            ) as response:
                self.scripted |= SCRIPTED_HEADER in response.headers
                if not response.is_success:
                    await response.aread()
                    raise HttpFault(response.status_code, self._scrubber.json(_parse_error(response.text)))
                if other and not other.streams:
                    yield self._scrubber.json(msgspec.json.decode(await response.aread()))
                    return
                async for event in httpx2.EventSource(response, _MAX_EVENT_BYTES):
                    if event.data.startswith("{"):
                        yield self._scrubber.json(msgspec.json.decode(event.data))
        except (httpx2.HTTPError, msgspec.DecodeError) as error:
            reason = f"{provider.public_url} failed: {type(error).__name__}: {error}"
            raise HttpFault(502, {"message": self._scrubber.json(reason)}) from error


def _parse_error(body: str) -> Json:
    try:
        return msgspec.convert(msgspec.json.decode(body, type=Json).get("error"), Json)
    except msgspec.DecodeError:
        return {"message": body}
