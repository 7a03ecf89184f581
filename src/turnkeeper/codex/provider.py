"""The key, URL and headers of the user's model provider, for the requests that we send it ourselves."""

import msgspec

from turnkeeper.codex.user_config import Table, UserCodex, table

OPENAI_URL = "https://api.openai.com/v1"


def read_login(user: UserCodex) -> Table:
    try:
        return msgspec.json.decode(user.login or b"{}", type=Table)
    except (msgspec.DecodeError, UnicodeError):
        return {}


def find_key(user: UserCodex) -> str | None:
    """Return the key: empty if the provider needs none, and None if it is missing.

    As in Codex, the provider's variable comes first, then its token, then the login.
    A ChatGPT login is no key: only Codex can use it.
    """
    if variable := user.provider.get("env_key"):
        return user.shell.get(variable) or None
    if token := user.provider.get("experimental_bearer_token"):
        return str(token)
    if not user.uses_login:
        return ""
    stored = read_login(user).get("OPENAI_API_KEY")
    key = user.shell.get("CODEX_API_KEY") or user.shell.get("OPENAI_API_KEY") or stored
    return str(key) if key else None


def find_base_url(user: UserCodex) -> str | None:
    url = user.provider.get("base_url")
    if not url and user.provider_name == "openai":
        url = user.config.get("openai_base_url") or user.shell.get("OPENAI_BASE_URL") or OPENAI_URL
    return url.rstrip("/") if isinstance(url, str) else None


def read_env_headers(user: UserCodex) -> dict[str, str]:
    """Return the headers whose values come from variables. Like Codex, it leaves blank ones out."""
    named = table(user.provider, "env_http_headers").items()
    return {header: value for header, name in named if (value := user.shell.get(str(name), "")).strip()}


def build_headers(user: UserCodex, key: str | None) -> dict[str, str]:
    headers = [*table(user.provider, "http_headers").items(), *read_env_headers(user).items()]
    # In lower case, so that a later one replaces an earlier one however each is spelled.
    return {name.lower(): str(value) for name, value in headers} | authorize(key)


def authorize(key: str | None) -> dict[str, str]:
    """Return the header that carries a key, if there is one."""
    return {"authorization": f"Bearer {key}"} if key else {}
