"""The sandbox of a set-up command, and the verdict on it."""

import dataclasses
from pathlib import Path

import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.codex.launch import Launch, plan_launch
from turnkeeper.codex.run_command import CommandResult
from turnkeeper.redaction import MAX_EXCERPT, Redactor, error_excerpt
from turnkeeper.settings import Settings


def plan_setup(
    settings: Settings, session_id: str, workspace: Path, options: Options, *, add_network: bool = True
) -> Launch:
    """Plan a set-up command's sandbox. It needs one, since an agent may have written the code it runs."""
    installing = msgspec.structs.replace(
        options,
        permissions="full-access" if options.permissions == "full-access" else "workspace-write",
        network=options.network or add_network,
    )
    launch = plan_launch(settings, session_id, workspace, installing)
    # Most tools cache in $HOME, which is read-only there.
    cache = f"{launch.variables['TMPDIR']}/cache"
    caches = {"XDG_CACHE_HOME": cache, "npm_config_cache": f"{cache}/npm"}
    return dataclasses.replace(launch, variables={**launch.variables, **caches, **options.env})


def may_add_network_in_clone(options: Options) -> bool:
    """Refuse a confined session, as a member's is. A member picks the commit, and so the code that runs."""
    return not options.confined


def require_set_up(
    settings: Settings, done: CommandResult, redactor: Redactor, hint: str | None = None
) -> None:
    if done.exit_code == 0:
        return
    late = done.exit_code is None
    how = f"ran for over {settings.setup_timeout:g} seconds" if late else f"exited with {done.exit_code}"
    output = error_excerpt(redactor.text(done.tail)[-MAX_EXCERPT:])
    detail = f"The set-up command {how}. {output}".strip()
    raise TurnkeeperError.of("setup_failed", detail, hint=hint, exit_code=done.exit_code)
