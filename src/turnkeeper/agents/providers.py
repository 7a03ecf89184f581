"""Finds an agent's model API and key in the caller's variables. Only the gateway gets them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from turnkeeper.agents.base import Agent
from turnkeeper.agents.definitions import find_agent
from turnkeeper.api.agents import ApiName
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import CODEX, Options
from turnkeeper.codex.variables import bypass_proxy_on_loopback
from turnkeeper.sandbox.gateway.meter import Provider
from turnkeeper.sandbox.gateway.upstream import Upstream, UpstreamError, read_proxies
from turnkeeper.settings import Settings

_BEARER = "authorization"
_SUBSCRIPTION_PREFIX = "sk-ant-oat"
# Kept only to explain why it cannot be used.
_SUBSCRIPTION_VARIABLE = "CLAUDE_CODE_OAUTH_TOKEN"


@dataclass(frozen=True)
class Conventions:
    """The variables that a provider's own SDKs read."""

    url: str
    url_variable: str
    # Each variable that can hold a key, with the header that it goes in. The agent's dummy is in the first.
    keys: dict[str, str]

    @property
    def key_variable(self) -> str:
        return next(iter(self.keys))


CONVENTIONS: dict[ApiName, Conventions] = {
    "anthropic": Conventions(
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        {"ANTHROPIC_API_KEY": "x-api-key", "ANTHROPIC_AUTH_TOKEN": _BEARER},
    ),
    "gemini": Conventions(
        "https://generativelanguage.googleapis.com",
        "GOOGLE_GEMINI_BASE_URL",
        {"GEMINI_API_KEY": "x-goog-api-key"},
    ),
    "openai": Conventions("https://api.openai.com/v1", "OPENAI_BASE_URL", {"OPENAI_API_KEY": _BEARER}),
}


def read_shell(options: Options) -> Mapping[str, str]:
    """Return the caller's variables or, for a remote caller, our own."""
    return os.environ if options.shell is None else options.shell


def list_key_variables(agent: Agent) -> dict[str, str]:
    """List the variables that can hold an agent's key, each with its header."""
    if agent.settings.api is None:
        return {}
    usual = CONVENTIONS[agent.settings.api]
    return {agent.settings.key_env: usual.keys[usual.key_variable]} if agent.settings.key_env else usual.keys


def collect_agent_keys(settings: Settings, options: Options) -> set[str]:
    """Return the caller's keys for any agent, since a task holds those of several."""
    shell = read_shell(options)
    names = (
        *(name for usual in CONVENTIONS.values() for name in usual.keys),
        *(agent.key_env for agent in settings.agents.values() if agent.key_env),
        _SUBSCRIPTION_VARIABLE,
    )
    return {shell[name].strip() for name in names if name in shell}


def select_for_agent(settings: Settings, options: Options) -> dict[str, str]:
    """Return the caller's variables that a session must keep for its agent, although they are secret."""
    if options.agent == CODEX:
        return {}
    agent = find_agent(settings, options.agent)
    # A URL can have a password. If it were left out, the key would go to the provider's usual address.
    urls = [CONVENTIONS[agent.settings.api].url_variable] if agent.settings.api else []
    shell = read_shell(options)
    names = (*urls, *list_key_variables(agent), _SUBSCRIPTION_VARIABLE)
    return {name: shell[name] for name in names if name in shell}


def find_provider(agent: Agent, shell: Mapping[str, str]) -> Provider | None:
    """Return where an agent's model calls go, or None if it has no `api`."""
    if (api := agent.settings.api) is None:
        return None
    usual = CONVENTIONS[api]
    key, header = _find_key(agent, shell)
    url = agent.settings.base_url or shell.get(usual.url_variable) or usual.url
    try:
        proxy = _choose_proxy(url, shell)
    except ValueError:
        detail = f"The URL of {agent.title}'s provider is not an http:// or https:// URL."
        raise TurnkeeperError.of("invalid_request", detail, hint=f"Correct {usual.url_variable}.") from None
    except UpstreamError as error:
        raise TurnkeeperError.of("invalid_request", f"The proxy for {agent.title} {error}.") from None
    return Provider(
        api=api,
        url=url,
        headers={header: f"Bearer {key}" if header == _BEARER else key},
        key=key,
        proxy=proxy,
        ca_file=shell.get("NODE_EXTRA_CA_CERTS") or shell.get("SSL_CERT_FILE"),
    )


def _find_key(agent: Agent, shell: Mapping[str, str]) -> tuple[str, str]:
    """Return the key and its header."""
    headers = list_key_variables(agent)
    hint = f"Export {next(iter(headers))} with an API key, and try again."
    name = next((name for name in headers if shell.get(name, "").strip()), None)
    key = shell[name].strip() if name else ""
    if name and not key.startswith(_SUBSCRIPTION_PREFIX):
        if not (key.isascii() and key.isprintable()):
            raise TurnkeeperError.of("not_logged_in", f"{name} has a character that no key has.", hint=hint)
        return key, headers[name]
    if login := name or agent.find_subscription(shell):
        detail = (
            f"{agent.title} cannot use the subscription's login in {login}. The agent would have to hold it, "
            "and its commands run in the same sandbox, so they could read it too."
        )
        raise TurnkeeperError.of("login_unsupported", detail, hint=hint)
    detail = f"{agent.title} needs the variable {next(iter(headers))}, which is not set."
    raise TurnkeeperError.of("not_logged_in", detail, hint=hint)


def _choose_proxy(url: str, shell: Mapping[str, str]) -> str | None:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError(url)
    proxies = read_proxies(bypass_proxy_on_loopback(dict(shell)))
    port = parts.port or (443 if parts.scheme == "https" else 80)
    upstream = Upstream.choose(proxies, parts.scheme, parts.hostname, port)
    return upstream.url if upstream else None
