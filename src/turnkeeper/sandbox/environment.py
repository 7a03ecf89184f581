"""Chooses which of a caller's variables go inside a sandbox."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

from turnkeeper.redaction import Redactor

_CORE = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_*", "TZ")
# These describe the caller's terminal, desktop or shell, which the sandbox does not have.
HOST_ONLY = (
    *("_", "PWD", "OLDPWD", "SHLVL", "TMPDIR", "TMP", "TEMP", "TMPPREFIX", "BASH_FUNC_*", "TMUX*", "STY"),
    *("SSH_*", "GPG_*", "DBUS_*", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR"),
    *("TERM_SESSION_ID", "WINDOWID", "XDG_SESSION_*", "KITTY_*", "WEZTERM_*", "ALACRITTY_*", "VSCODE_*"),
    *("GNOME_TERMINAL_*", "KONSOLE_*", "ZELLIJ*", "WT_SESSION", "COLUMNS", "LINES"),
    *("TURNKEEPER_*", "CODEX_*"),
)
# The short words must stand alone: GIT_AUTHOR_NAME, KEYTIMEOUT and TOKENIZERS_PARALLELISM are no secrets.
_SECRET_NAME = re.compile(
    r"SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|COOKIE|AUTHORIZATION|WEBHOOK"
    r"|(TOKEN|KEY)S?(?![A-Z])|(?<![A-Z])(AUTH|PASS|PWD|PAT|DSN|JWT)(?![A-Z])|^(BW|OP)_SESSION"
)
_SECRET_VALUE = re.compile(
    # A URL with a password, or with a user name as long as a token.
    r"://(?:[^/\s:@]*:[^/\s@]+|[^/\s:@]{20,})@"
    r"|(?i:(?:password|passwd|secret|token|api[_-]?key)=[^\s;&]|\bbearer [^\s]{8})"
)


@dataclass(frozen=True)
class VariableRule:
    """Has the meaning of Codex's `shell_environment_policy`. Patterns are globs that ignore case."""

    inherit: Literal["all", "core", "none"] = "all"
    exclude: tuple[str, ...] = ()
    include_only: tuple[str, ...] = ()
    # Given on purpose, so never withheld.
    set: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ChosenVariables:
    values: dict[str, str]
    # The names that the rule would have let in, were they not secret.
    withheld: tuple[str, ...]


def choose_variables(offered: Mapping[str, str], rule: VariableRule, redactor: Redactor) -> ChosenVariables:
    """Apply a rule, and withhold what is secret by its name, by its shape, or because `redactor` knows it."""
    inherited = {"all": ("*",), "core": _CORE, "none": ()}[rule.inherit]
    values = {}
    withheld = []
    for name, value in {**offered, **rule.set}.items():
        if not name or "=" in name or not _matches(name, rule.include_only or ("*",)):
            continue
        if name in rule.set:
            values[name] = value
        elif not _matches(name, inherited) or _matches(name, (*rule.exclude, *HOST_ONLY)):
            continue
        elif (
            _SECRET_NAME.search(name.upper())
            or _SECRET_VALUE.search(value)
            or redactor.finds(os.fsencode(value))
        ):
            withheld.append(name)
        else:
            values[name] = value
    return ChosenVariables(values, tuple(sorted(withheld)))


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name.upper(), pattern.upper()) for pattern in patterns)
