"""Lists what a sandbox hides by default, and what it must never change."""

import contextlib
import os
import re
import stat
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path

import turnkeeper

IN_HOME = (
    *(".ssh", ".gnupg", ".password-store", ".pki", ".1password", ".netrc", ".authinfo", ".Xauthority"),
    *(".aws", ".azure", ".kube", ".docker", ".oci", ".boto", ".s3cfg", ".vault-token", ".fly", ".pulumi"),
    *(".terraformrc", ".terraform.d/credentials.tfrc.json", ".databrickscfg", ".pgpass", ".my.cnf"),
    *(".git-credentials", ".git-credential-cache", ".pypirc", ".gem/credentials", ".huggingface"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".m2/settings-security.xml"),
    *(".codex", ".claude", ".claude.json", ".gemini", ".cursor", ".copilot", ".continue", ".qwen"),
    *(".mozilla", ".thunderbird", ".librewolf", ".var/app", "snap/firefox", "snap/chromium"),
    *(".bash_history", ".zsh_history", ".python_history", ".psql_history", ".mysql_history"),
    *(".sh_history", ".histfile", ".zhistory", ".node_repl_history", ".sqlite_history", ".rediscli_history"),
)
IN_CONFIG = (
    *("gh", "hub", "glab-cli", "tea", "git/credentials", "github-copilot", "opencode", "goose"),
    *("gcloud", "doctl", "hcloud", "rclone", "sops", "op", "containers/auth.json", "pypoetry/auth.toml"),
    *("google-chrome", "chromium", "BraveSoftware", "microsoft-edge", "vivaldi", "opera", "mozilla"),
)
IN_DATA = (
    "keyrings",
    "kwalletd",
    "python_keyring",
    "opencode",
    "uv/credentials",
    "fish/fish_history",
    "atuin",
)
IN_CACHE = ("huggingface/token", "huggingface/stored_tokens")
# Each moves one of the stores above.
STORE_VARIABLES = (
    *("GNUPGHOME", "PASSWORD_STORE_DIR", "NETRC", "KUBECONFIG", "DOCKER_CONFIG", "AZURE_CONFIG_DIR"),
    *("AWS_SHARED_CREDENTIALS_FILE", "CLOUDSDK_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS", "PGPASSFILE"),
    *("GH_CONFIG_DIR", "GLAB_CONFIG_DIR", "CLAUDE_CONFIG_DIR", "XAUTHORITY"),
)
# These also hold settings that builds need, so they are hidden only if they hold a login.
MIXED = (".npmrc", ".yarnrc.yml", ".m2/settings.xml", ".gradle/gradle.properties")
_LOGIN = re.compile(rb"(?i)(_auth|token|password|authident)\s*[=:>]\s*[\"']?[^\s\"'$<]")
_SYSTEM_PREFIXES = ("/", "/usr", "/usr/local")


def find_user_folder(variables: Mapping[str, str], name: str, default: str) -> Path:
    """Return the folder that a caller's variable names, or else `default` in the caller's home."""
    value = variables.get(name, "")
    return Path(value) if os.path.isabs(value) else Path(variables.get("HOME") or Path.home(), default)


def list_store_folders(variables: Mapping[str, str]) -> list[Path]:
    """List the crowded folders in which tools make their stores of logins."""
    return [
        find_user_folder(variables, "XDG_CONFIG_HOME", ".config"),
        find_user_folder(variables, "XDG_DATA_HOME", ".local/share"),
    ]


def list_xdg_stores(variables: Mapping[str, str]) -> list[tuple[Path, str]]:
    """List each store that the XDG folders may get, as its folder and its name there."""
    folders = (*list_store_folders(variables), find_user_folder(variables, "XDG_CACHE_HOME", ".cache"))
    places = zip(folders, (IN_CONFIG, IN_DATA, IN_CACHE), strict=True)
    return [(folder, name) for folder, names in places for name in names]


def list_credential_stores(variables: Mapping[str, str]) -> list[Path]:
    """List the usual stores of keys and logins of the user with these variables.

    Hiding one that does not exist yet takes a mount for each entry beside it, which slows every start.
    That is worth it in the home, but not in the crowded XDG folders: there, a store is listed once it
    exists, and the watcher sees to the rest after the start.
    """
    home = find_user_folder(variables, "HOME", "")
    stores = list(_list_in_home(home))
    for folder, name in list_xdg_stores(variables):
        # Every turn asks, and `access` is much the quickest way to learn that a path is missing.
        if os.access(f"{folder}/{name.partition('/')[0]}", os.F_OK, follow_symlinks=False):
            stores.append(folder / name)
    for name in filter(variables.get, STORE_VARIABLES):
        paths = map(Path, variables[name].split(os.pathsep))
        stores += [path for path in paths if path.is_absolute() and not path.is_relative_to("/dev")]
    for name in MIXED:
        with contextlib.suppress(OSError):
            if _LOGIN.search((home / name).read_bytes()):
                stores.append(home / name)
    for name in (".ssh", ".gnupg", ".aws", ".kube"):
        stores += list_linked_files(home / name)
    return stores


@lru_cache(maxsize=16)
def _list_in_home(home: Path) -> tuple[Path, ...]:
    return tuple(home / name for name in IN_HOME)


def list_linked_files(folder: Path) -> list[Path]:
    """List the files that a folder's entries link to, as a dotfile manager leaves them."""
    try:
        return [entry.resolve() for entry in folder.iterdir() if entry.is_symlink() and entry.is_file()]
    except OSError:
        return []


def list_host_sockets() -> Iterator[Path]:
    """List the Unix sockets that are bound now. A read-only mount does not stop a connection to one."""
    rows = (line.split(maxsplit=7) for line in Path("/proc/net/unix").read_bytes().split(b"\n"))
    for name in {row[7] for row in rows if len(row) == 8 and row[7].startswith(b"/")}:
        with contextlib.suppress(OSError):
            if (path := Path(os.fsdecode(name))).is_socket() and all(map(_may_enter, path.parents)):
                yield path


def _may_enter(folder: Path) -> bool:
    """Tell whether a sandbox can enter a folder, or mount in it. Root has no privilege there."""
    status = folder.stat()
    if os.getuid() != 0 or status.st_uid == 0:
        return True
    return bool(
        status.st_mode & (stat.S_IXGRP if status.st_gid in (os.getgid(), *os.getgroups()) else stat.S_IXOTH)
    )


def list_own_install() -> list[Path]:
    """List the code that Turnkeeper runs outside every sandbox, its interpreter included."""
    prefixes = [sys.prefix] if sys.prefix != sys.base_prefix else []
    if sys.base_prefix not in _SYSTEM_PREFIXES:
        # Not the whole prefix, which can be ~/.local, with the data folder in it.
        prefixes += [f"{sys.base_prefix}/bin", f"{sys.base_prefix}/lib"]
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    # The whole folder, since a module put beside the package would be imported too.
    source = Path(turnkeeper.__file__).parent.parent
    return [*map(Path, (*prefixes, *libraries, sys.executable)), source]
