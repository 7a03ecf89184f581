"""Completes the request for a new session with its project's defaults."""

from collections.abc import Collection

import msgspec

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.layering import layer_options
from turnkeeper.api.options import Options, merge_options, option_fields
from turnkeeper.api.projects import PROJECT_FILE, Defaults
from turnkeeper.api.sessions import NewSession
from turnkeeper.journal import decisions as d
from turnkeeper.sessions.codex_defaults import complete_options
from turnkeeper.sessions.projects import Project, get_admins_defaults, read_project
from turnkeeper.settings import Settings
from turnkeeper.workspace.folders import usable_folder
from turnkeeper.workspace.git import Repository

_STAYS_READ_ONLY = (
    f"Your Codex config says read-only, and {PROJECT_FILE} cannot lift that. "
    "`--permissions workspace-write` does."
)


def apply_defaults(
    settings: Settings, new: NewSession, named: Collection[str]
) -> tuple[NewSession, list[d.Decision]]:
    """Return the whole request, and a notice of what was left out. It blocks.

    `named` are the fields that the caller gave, which may have their usual values and still outrank.
    """
    project = _find_project(settings, new)
    defaults = project.defaults
    notices: list[d.Decision] = [d.notice("project_untrusted", project.warning)] if project.warning else []
    blank = NewSession()
    given = {
        name: value
        for name, value in option_fields(new).items()
        if value is not msgspec.UNSET and (name in named or value != getattr(blank, name))
    }
    layered = layer_options(defaults.options, given) if defaults.options else {}
    if _lifts_read_only(settings, new, defaults):
        layered["permissions"] = "read-only"
        notices.append(d.notice("config_not_obeyed", _STAYS_READ_ONLY))
    # What neither gives stays unset, for the caller's Codex config to decide.
    merged = merge_options(Options(), layered)
    options = {name: getattr(merged, name) for name in layered}
    setup = new.setup or (defaults.setup if new.worktree or new.repository else None)
    copy = (*defaults.copy, *new.copy) if new.worktree else new.copy
    return msgspec.structs.replace(new, **options, setup=setup, copy=copy), notices


def _lifts_read_only(settings: Settings, new: NewSession, defaults: Defaults) -> bool:
    """Tell whether a repository's file would let a session write that the caller's config keeps read-only."""
    # A clone's defaults are the admin's own.
    if new.repository or not defaults.options or new.permissions is not msgspec.UNSET:
        return False
    if complete_options(new, new.workspace, settings).permissions != "read-only":
        return False
    with_file = msgspec.structs.replace(
        new,
        permissions=defaults.options.get("permissions", msgspec.UNSET),
        profile=new.profile or defaults.options.get("profile"),
    )
    return complete_options(with_file, new.workspace, settings).permissions != "read-only"


def _find_project(settings: Settings, new: NewSession) -> Project:
    if new.repository:
        return Project(get_admins_defaults(settings, new.repository))
    if new.workspace is None or settings.temporal:
        return Project()
    try:
        folder = usable_folder(new.workspace, writing=False, data_folder=settings.home)
        repository = Repository.find(folder)
    except TurnkeeperError:
        # A session needs no git, and a folder that will not do is refused later.
        return Project()
    return read_project(settings, repository, "HEAD", folder) if repository else Project()
