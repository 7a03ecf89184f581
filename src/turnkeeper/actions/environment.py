"""The variables that hold a service's address and credentials."""

import contextlib
import os
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from turnkeeper.actions.declaration import Service
from turnkeeper.actions.library import list_declared_files, load_granted_actions
from turnkeeper.actions.templates import fits_header
from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.settings import Settings

# As in `base_url_env = "URL"` and `{ env = "TOKEN" }`, even with a quote missing.
_NAMED_VARIABLE = re.compile(r"""env["']?\s*=\s*["']?(\w+)""")


def _list_variables(service: Service) -> list[str]:
    return [service.base_url_env, *(credential.env for credential in service.credentials.values())]


def read_variables(settings: Settings, service: Service, shell: Mapping[str, str] | None) -> dict[str, str]:
    """Read the service's variables, preferring the caller's.

    Its own address never gets the server's credentials.
    """
    # The environment of a server that a command started is only what some earlier shell had.
    shell_alone = shell is not None and (settings.background or shell.get(service.base_url_env))
    sources = [shell or {}] if shell_alone else [os.environ, shell or {}]
    return {name: source[name] for source in sources for name in _list_variables(service) if source.get(name)}


def find_missing_variables(service: Service, found: Mapping[str, str]) -> list[str]:
    needed = (credential.env for credential in service.credentials.values() if not credential.optional)
    return [name for name in (service.base_url_env, *needed) if name not in found]


def require_configured(service: Service, found: Mapping[str, str]) -> None:
    if absent := find_missing_variables(service, found):
        raise _not_configured(absent, "Not set")
    if not _is_base_url(found[service.base_url_env]):
        raise _not_configured([service.base_url_env], "Not an http or https URL with no user and no query")
    if unfit := [name for name in _list_variables(service)[1:] if not fits_header(found.get(name, ""))]:
        raise _not_configured(unfit, "Not fit for a header (look for a space or a line break)")


def _not_configured(names: list[str], fault: str) -> TurnkeeperError:
    return TurnkeeperError.of("action_not_configured", f"{fault}: {', '.join(names)}.", variables=names)


def _is_base_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        plain = text.isprintable() and not set(text) & set("?# ") and "@" not in parts.netloc
        return plain and parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def select_action_variables(settings: Settings, options: Options) -> dict[str, str]:
    """Return the part of the caller's shell that the session's actions need. Codex never gets it."""
    shell = options.shell or {}
    services = [action.service for action in load_granted_actions(settings, options.actions)]
    return {name: shell[name] for service in services for name in _list_variables(service) if name in shell}


def list_declared_variables(settings: Settings) -> list[str]:
    """List the variables that any file of actions names, whether or not a session was granted it."""
    names: set[str] = set()
    for file in list_declared_files(settings):
        try:
            for action in load_granted_actions(settings, [file]):
                names.update(_list_variables(action.service))
        except TurnkeeperError:
            # A broken file must neither stop a session that has no use for it, nor give it the variables.
            with contextlib.suppress(OSError):
                text = (settings.actions / f"{file}.toml").read_text(errors="replace")
                names.update(_NAMED_VARIABLE.findall(text))
    return sorted(names)


def collect_action_secrets(settings: Settings, options: Options) -> set[str]:
    found = set()
    for grant in options.actions:
        # A broken file stops its actions; it must not stop a steer or a clean-up.
        with contextlib.suppress(TurnkeeperError):
            for action in load_granted_actions(settings, [grant]):
                values = read_variables(settings, action.service, options.shell)
                found |= {value for name, value in values.items() if name != action.service.base_url_env}
    return found
