"""Finds a project's defaults, and keeps what the user has trusted. Calls block.

`turnkeeper.toml` is read from a commit and never from the files, which an agent may have written.
"""

import hashlib
import os
import tomllib
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.layering import layer_options
from turnkeeper.api.projects import PROJECT_FILE, Defaults, ProjectTrust, Trust
from turnkeeper.api.sessions import Source
from turnkeeper.files import remove_tree, write_private
from turnkeeper.sessions.validation import invalid
from turnkeeper.settings import Settings
from turnkeeper.workspace.clones.remotes import Remotes
from turnkeeper.workspace.folders import usable_folder
from turnkeeper.workspace.git import Git, Repository, printable
from turnkeeper.workspace.paths import prefix_of

MAX_BYTES = 1 << 20
# With `check` and `protect`, these give a session nothing that it would not have anyway.
_HARMLESS_OPTIONS = ("model", "effort", "instructions")


class Project(NamedTuple):
    defaults: Defaults = Defaults()
    # Says what was left out for want of trust.
    warning: str | None = None


def read_project(settings: Settings, repository: Repository, commit: str, folder: Path) -> Project:
    """Return the defaults for work that starts at `commit`, in a folder of the user's repository."""
    content = _read_file(repository.git(), commit)
    if content is None:
        return Project()
    defaults = _parse(content, commit)
    defaults = _move_to_folder(defaults, repository.root, prefix_of(folder, repository.root))
    if _locate_mark(settings, repository, content).exists():
        return Project(defaults)
    return _restrict(defaults, "Read it, and run `turnkeeper trust`.")


def read_clone_project(settings: Settings, remotes: Remotes, source: Source) -> Project:
    """Return the admin's defaults for a repository, over the harmless ones of its own file."""
    admins = get_admins_defaults(settings, source.repository)
    content = _read_file(remotes.open_cache(source), source.commit)
    if content is None:
        return Project(admins)
    remedy = f'For a clone, an admin sets those under [repositories."{source.repository}"].'
    own = _restrict(_parse(content, source.commit), remedy)
    merged = replace(
        admins,
        check=admins.check or own.defaults.check,
        protect=(*own.defaults.protect, *admins.protect),
        options=layer_options(own.defaults.options, admins.options),
    )
    return Project(merged, None if source.repository in settings.repositories else own.warning)


def get_admins_defaults(settings: Settings, repository: str) -> Defaults:
    return Defaults.parse(settings.repositories.get(repository, {}))


def set_trust(settings: Settings, trust: Trust) -> ProjectTrust:
    """Trust this content of the file in this repository, or take all such trust back."""
    if settings.temporal:
        hint = 'Have an admin set the same keys under [repositories."URL"] in config.toml.'
        raise TurnkeeperError.of("invalid_request", f"A cluster trusts no {PROJECT_FILE}.", hint=hint)
    folder = usable_folder(trust.workspace, writing=False, data_folder=settings.home)
    repository = Repository.find(folder)
    if repository is None:
        raise TurnkeeperError.of("workspace_invalid", f"{folder} is not in a git repository.")
    root = printable(str(repository.root))
    if not trust.trusted:
        remove_tree(_locate_mark(settings, repository, b"").parent)
        return ProjectTrust(root, trusted=False, content=None)
    commit = trust.ref or "HEAD"
    content = _read_file(repository.git(), commit)
    if content is None:
        raise invalid(f"{root} has no {PROJECT_FILE} at {commit}. Commit it first.")
    _parse(content, commit)
    write_private(_locate_mark(settings, repository, content), b"")
    return ProjectTrust(root, trusted=True, content=content.decode("utf-8-sig"))


def _locate_mark(settings: Settings, repository: Repository, content: bytes) -> Path:
    names = (hashlib.sha256(part).hexdigest() for part in (os.fsencode(repository.common_dir), content))
    return settings.home.joinpath("trusted", "v1", *names)


def _read_file(git: Git, commit: str) -> bytes | None:
    found = git.attempt("rev-parse", "--quiet", "--verify", "--end-of-options", f"{commit}:{PROJECT_FILE}")
    if found.returncode:
        return None
    blob = found.stdout.decode().strip()
    if int(git.text("cat-file", "-s", blob)) > MAX_BYTES:
        raise invalid(f"{PROJECT_FILE} at {commit[:12]} has over {MAX_BYTES:,} bytes.")
    return git.run("cat-file", "blob", blob)


def _parse(content: bytes, commit: str) -> Defaults:
    try:
        return Defaults.parse(tomllib.loads(content.decode("utf-8-sig")))
    except (ValueError, RecursionError) as error:
        detail = f"{PROJECT_FILE} at {commit[:12]}: {error}."
        raise TurnkeeperError.of("invalid_request", detail, hint="Correct it, and commit.") from error


def _restrict(defaults: Defaults, remedy: str) -> Project:
    harmless = {name: value for name, value in defaults.options.items() if name in _HARMLESS_OPTIONS}
    left_out = [name for name in ("setup", "copy") if getattr(defaults, name)]
    left_out += [name for name in defaults.options if name not in harmless]
    names = ", ".join(f"`{name}`" for name in left_out)
    warning = f"{PROJECT_FILE} is not trusted, so this goes without its {names}. {remedy}"
    kept = Defaults(check=defaults.check, protect=defaults.protect, options=harmless)
    return Project(kept, warning if left_out else None)


def _move_to_folder(defaults: Defaults, root: Path, prefix: str) -> Defaults:
    """Make commands and paths, which are meant for the top of the repository, right for a folder in it."""
    up = "../" * prefix.count("/")
    enter = f"cd {up} || exit; " if up else ""
    paths = {
        name: [os.path.abspath(root / os.path.expanduser(path)) for path in defaults.options[name]]
        for name in ("writable", "readable")
        if name in defaults.options
    }
    return replace(
        defaults,
        setup=defaults.setup and enter + defaults.setup,
        check=defaults.check and enter + defaults.check,
        copy=tuple(up + pattern for pattern in defaults.copy),
        options=defaults.options | paths,
    )
