"""Chooses the variables of a session's commands."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from turnkeeper.api.options import Options
from turnkeeper.codex.layers import Layers
from turnkeeper.codex.user_config import COMMAND_VARIABLES, PROXY_VARIABLES, Table, UserCodex, table
from turnkeeper.redaction import Redactor
from turnkeeper.sandbox.environment import ChosenVariables, VariableRule, choose_variables
from turnkeeper.sandbox.policy import SandboxPolicy
from turnkeeper.sandbox.private import STORE_VARIABLES
from turnkeeper.sandbox.spec import TMP

# In a stored shell: the names, without their values, of the variables that were found secret.
_WITHHELD = "TURNKEEPER_WITHHELD"
_LOOPBACK = "127.0.0.1,localhost,::1"


def select_for_commands(shell: Mapping[str, str], redactor: Redactor) -> dict[str, str]:
    """Return the part of a caller's environment that is worth storing for a sandbox. It has no secret."""
    chosen = choose_variables(shell, VariableRule(), redactor)
    kept = chosen.values | {name: shell[name] for name in STORE_VARIABLES if name in shell}
    if withheld := sorted({*chosen.withheld, *shell.get(_WITHHELD, "").split()}):
        kept[_WITHHELD] = " ".join(withheld)
    return kept


def plan_variables(
    policy: SandboxPolicy, options: Options, user: UserCodex, layers: Layers, redactor: Redactor
) -> ChosenVariables:
    """Return the variables for commands, and the names of the caller's that they do not get."""
    rule = _read_rule(layers.own_config)
    if policy.bubblewrap:
        chosen = _choose_callers(options.shell or _select_usual(user), user, rule, redactor)
        # A repository's rule can only take variables away. Codex itself adds those that it sets.
        for layer in layers.repository:
            narrowed = choose_variables(chosen.values, replace(_read_rule(layer.config), set={}), redactor)
            chosen = ChosenVariables(narrowed.values, chosen.withheld)
    else:
        # Here they also reach the program that sets the sandbox up, so LD_PRELOAD and its like must not.
        chosen = ChosenVariables(_select_usual(user), ())
    shell = bypass_proxy_on_loopback(user.shell)
    values = {
        **{name: value for name, value in chosen.values.items() if name not in PROXY_VARIABLES},
        **{name: value for name, value in shell.items() if name in PROXY_VARIABLES and policy.network},
        **rule.set,
        **options.env,
        **options.secrets,
        "TMPDIR": str(TMP if policy.bubblewrap else policy.temporary),
        # At level 0 bash may read ~/.bashrc, which would undo an activated virtual environment.
        "SHLVL": "1",
    }
    values.setdefault("PATH", os.defpath)
    return ChosenVariables(values, tuple(name for name in chosen.withheld if name not in values))


def bypass_proxy_on_loopback(shell: dict[str, str]) -> dict[str, str]:
    if not PROXY_VARIABLES & shell.keys():
        return shell
    direct = ",".join(filter(None, (shell.get("NO_PROXY") or shell.get("no_proxy"), _LOOPBACK)))
    return {**shell, "NO_PROXY": direct, "no_proxy": direct}


def _select_usual(user: UserCodex) -> dict[str, str]:
    return {name: value for name, value in user.shell.items() if name in COMMAND_VARIABLES}


def _choose_callers(
    shell: Mapping[str, str], user: UserCodex, rule: VariableRule, redactor: Redactor
) -> ChosenVariables:
    # What the caller has for Codex, its provider and its MCP servers was never meant for commands.
    for_codex = user.shell.keys() - COMMAND_VARIABLES
    known = dict.fromkeys(shell.get(_WITHHELD, "").split(), "")
    offered = {name: value for name, value in {**shell, **known}.items() if name not in for_codex}
    chosen = choose_variables(offered, rule, redactor)
    values = {name: value for name, value in chosen.values.items() if name not in known}
    return ChosenVariables(values, tuple(sorted({*chosen.withheld, *known.keys() & chosen.values})))


def _read_rule(config: Table) -> VariableRule:
    policy = table(config, "shell_environment_policy")
    filters = table(policy, "filters")
    inherit: Any = policy.get("inherit")
    return VariableRule(
        inherit=inherit if inherit in ("core", "none") else "all",
        exclude=_read_patterns(policy.get("exclude", [key for key in filters if filters[key] == "exclude"])),
        include_only=_read_patterns(
            policy.get("include_only", [key for key in filters if filters[key] == "include"])
        ),
        set={name: str(value) for name, value in table(policy, "set").items()},
    )


def _read_patterns(value: object) -> tuple[str, ...]:
    return tuple(map(str, value)) if isinstance(value, list) else ()
