"""Lets a sandbox use the user's caches and installed packages, but not change them."""

import hashlib
import os
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from turnkeeper.files import SYSTEM_PATH, replacing
from turnkeeper.sandbox.private import find_user_folder
from turnkeeper.sandbox.spec import VAR_TMP, Mount, SandboxSpec

INSTALLED = (".venv", "node_modules")
# The parts of these folders that are caches. Builds record their paths, so moving one would rebuild all.
_KEPT_IN_PLACE = {"CARGO_HOME": ("registry", "git"), "GOPATH": ("pkg/sumdb",), "GOMODCACHE": (".",)}
_TOOLS = Path("/run/tools")
# A mount point cannot be removed. So this `rm` first leaves a mark, at which the watcher unmounts it.
_RM = """\
#!/bin/sh
names() {{
    folder=$1 recursive= named=
    shift
    for word; do
        case $word in
        --recursive | -[rR]* | -[!-]*[rR]*) recursive=1 ;;
        *) [ ! -L "$word" ] && [ "$word" -ef "$folder" ] && named=1 ;;
        esac
    done
    [ "$recursive" ] && [ "$named" ]
}}
give_up() {{
    : >"$1"
    for _ in $(seq 200); do
        [ "$2" -ef /dev/fd/9 ] || [ "$3" -ef /dev/fd/9 ] || break
        sleep 0.05
    done 9<"$2"
}}
{checks}
exec {rm} "$@"
"""


def with_checkout(
    spec: SandboxSpec, worktree: Path, checkout: Path, borrowed: tuple[str, ...] = INSTALLED
) -> SandboxSpec:
    """Show a worktree at the checkout's path too, with those of `borrowed` that only the checkout has.

    Editable installs and scripts name the checkout by its absolute path, and so get the worktree's code.
    """
    writable = any(map(worktree.is_relative_to, spec.writable))
    mounts = [Mount(worktree, checkout, "write" if writable else "read")]
    checks = []
    for name in borrowed:
        source = checkout / name
        mark = f".removed-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}"
        until = spec.storage / "var-tmp" / mark
        if os.path.lexists(until):
            continue
        # A link could lead to a hidden folder.
        if source.is_dir() and source.resolve() == source and _is_vacant(worktree / name):
            targets = (worktree / name, checkout / name)
            mounts += [Mount(source, target, "overlay" if writable else "read", until) for target in targets]
            words = [shlex.quote(str(path)) for path in (VAR_TMP / mark, *targets)]
            checks.append(f'[ ! -e {words[0]} ] && names {words[1]} "$@" && give_up {" ".join(words)}')
    spec = replace(spec, mounts=(*spec.mounts, *mounts))
    return _with_rm(spec, checks) if writable and checks else spec


def _with_rm(spec: SandboxSpec, checks: list[str]) -> SandboxSpec:
    tools = spec.storage / "tools"
    tools.mkdir(mode=0o700, parents=True, exist_ok=True)
    script = _RM.format(checks="\n".join(checks), rm=shutil.which("rm", path=SYSTEM_PATH))
    with replacing(tools / "rm", durable=False) as draft:
        draft.write(os.fsencode(script))
        os.fchmod(draft.fileno(), 0o700)
    search_path = os.pathsep.join((str(_TOOLS), spec.environment.get("PATH", os.defpath)))
    return replace(
        spec,
        mounts=(*spec.mounts, Mount(tools, _TOOLS, "read")),
        environment={**spec.environment, "PATH": search_path},
    )


def _is_vacant(path: Path) -> bool:
    """Tell whether a path is missing, or is the empty mount point that an earlier start left."""
    if path.resolve() != path:
        return False
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def with_caches(spec: SandboxSpec, variables: Mapping[str, str]) -> SandboxSpec:
    """Make the caches of pip, uv, npm, cargo and go writable, for the user with these variables.

    One that the user has starts warm. The others, and all of a confined sandbox's, start empty.
    """
    cache = find_user_folder(variables, "XDG_CACHE_HOME", ".cache")
    usual = {
        "PIP_CACHE_DIR": cache / "pip",
        "UV_CACHE_DIR": cache / "uv",
        "npm_config_cache": Path(".npm"),
        "GOCACHE": cache / "go-build",
        "GOMODCACHE": find_user_folder(variables, "GOPATH", "go") / "pkg/mod",
        "GOPATH": Path("go"),
        "CARGO_HOME": Path(".cargo"),
    }
    mounts: list[Mount] = []
    # Hard links cannot cross from the cache's mount to the workspace's, and uv would warn each time.
    environment = {"UV_LINK_MODE": "copy", **spec.environment}
    for name, default in usual.items():
        folder = Path(os.path.realpath(find_user_folder(variables, name, str(default))))
        if any(map(folder.is_relative_to, spec.writable)):
            continue
        # Under one write root, since each further one slows every command of a nested sandbox.
        own = VAR_TMP / "cache" / name.lower()
        environment[name] = str(own)
        if (
            spec.form == "confined"
            or not os.path.isdir(folder)
            or any(map(folder.is_relative_to, spec.hidden))
        ):
            continue
        if name in _KEPT_IN_PLACE:
            mounts += [Mount(folder / part, folder / part, "cache") for part in _KEPT_IN_PLACE[name]]
            environment[name] = str(folder)
        else:
            mounts.append(Mount(folder, own, "cache"))
    return replace(spec, mounts=(*spec.mounts, *mounts), environment=environment)
