"""Finds the forge that a git remote is on, and its token.

A remote only chooses among the forges of the settings. Every address that gets a token is made from those.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.files import SYSTEM_PATH
from turnkeeper.forges.base import Forge, Remote
from turnkeeper.formatting import shorten
from turnkeeper.settings import GITHUB_TOKEN_VARIABLES, ForgeSettings, Settings
from turnkeeper.workspace.clones.checkouts import choose_remote
from turnkeeper.workspace.executor import in_thread
from turnkeeper.workspace.git import Git

_GITHUB = ForgeSettings(kind="github", url="https://github.com")
# Not the user's PATH, which may lead into a folder that an agent writes to.
_GH_PATH = os.pathsep.join((SYSTEM_PATH, "/snap/bin", "/home/linuxbrew/.linuxbrew/bin"))
_GH_TIMEOUT = 20
_PORTS = {"http": 80, "https": 443}
_SCP_ADDRESS = re.compile(r"(?:[^@/:]+@)?([^@/:]+):(?!//)(.+)")
_PATH = re.compile(r"(\w[\w.-]*/(?!\.+(?:\.git)?/?\Z)[\w.-]+?)(?:\.git)?/?", re.ASCII)
_TOKEN = re.compile(r"[!-~]+")


@dataclass(frozen=True)
class Location:
    forge: ForgeSettings
    # OWNER/NAME
    path: str

    @property
    def url(self) -> str:
        """The repository's page. It holds no credentials, so it can be stored, shown and located again."""
        return f"{self.forge.url.rstrip('/')}/{self.path}"


def locate(settings: Settings, remote_url: str) -> Location:
    """Return the forge and the repository that a git URL names. Raises `forge_unknown`."""
    scp = _SCP_ADDRESS.fullmatch(remote_url)
    try:
        remote = urlsplit(f"ssh://{scp[1]}/{scp[2].lstrip('/')}" if scp else remote_url)
        port = remote.port or _PORTS.get(remote.scheme)
    except ValueError:
        raise TurnkeeperError.of("forge_unknown", "The remote's address is not a URL.") from None
    for forge in (*settings.forges.values(), _GITHUB):
        own = urlsplit(forge.url)
        # Over SSH, neither the port nor the path says anything of the web server's.
        is_web = remote.scheme in _PORTS
        prefix = f"{own.path.rstrip('/')}/" if is_web else "/"
        if remote.hostname != own.hostname or not remote.path.startswith(prefix):
            continue
        if is_web and (remote.port or own.port) and port != (own.port or _PORTS[own.scheme]):
            continue
        if path := _PATH.fullmatch(remote.path.removeprefix(prefix)):
            return Location(forge, path[1])
    place = remote.netloc.rpartition("@")[2] + remote.path
    raise TurnkeeperError.of("forge_unknown", f"The remote {place} is on no forge that config.toml names.")


def read_remote_url(git: Git, branch: str | None) -> str:
    """Return the URL of the remote that a branch tracks, or else of `origin` or the only one. It blocks."""
    if name := choose_remote(git, branch):
        return git.text("remote", "get-url", "--", name)
    hint = "Add one with `git remote add origin URL`."
    raise TurnkeeperError.of("forge_unknown", f"{git.folder} has no remote `origin`.", hint=hint)


async def open_forge(settings: Settings, remote_url: str) -> Forge:
    """Return the forge's interface to the repository at a git URL. It sends no request."""
    # The HTTP library is slow to import, and most servers never need it.
    from turnkeeper.forges.gitea import Gitea
    from turnkeeper.forges.github import GitHub

    kinds: dict[str, Callable[[Remote], Forge]] = {"gitea": Gitea, "github": GitHub}
    location = locate(settings, remote_url)
    token = await in_thread(read_token, location.forge)
    return kinds[location.forge.kind](Remote(location.forge.url.rstrip("/"), location.path, token))


def read_token(forge: ForgeSettings) -> str:
    """Return a forge's token, or raise `forge_unauthorized`. It blocks."""
    # The usual variables are for github.com, so another GitHub does not get them unasked.
    is_github_com = forge.url.rstrip("/") == _GITHUB.url
    names = [forge.token_env] if forge.token_env else GITHUB_TOKEN_VARIABLES if is_github_com else []
    token = next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")
    sources = [f"${name}" for name in names]
    remedy = f"Export {names[0]}" if names else "Give the forge a `token_env`, export that variable"
    hint = f"{remedy} and run `turnkeeper restart`, or for a service, `turnkeeper service install`."
    if not token and not forge.token_env:
        token, failure = _ask_gh(urlsplit(forge.url).netloc)
        sources.append(f"`gh auth token` ({failure or 'it printed none'})")
    if not _TOKEN.fullmatch(token):
        detail = f"The server has no token for {forge.url} from {' or '.join(sources)}."
        raise TurnkeeperError.of("forge_unauthorized", detail, hint=hint)
    return token


def _ask_gh(host: str) -> tuple[str, str]:
    """Return the token, and why there is none."""
    gh = shutil.which("gh", path=_GH_PATH)
    if gh is None:
        return "", f"there is no gh in {_GH_PATH}"
    try:
        command = [gh, "auth", "token", "--hostname", host]
        done = subprocess.run(command, input="", capture_output=True, text=True, cwd="/", timeout=_GH_TIMEOUT)
    except (subprocess.TimeoutExpired, OSError) as error:
        return "", str(error)
    if done.returncode:
        return "", shorten(done.stderr.strip().partition("\n")[0], 200)
    return done.stdout.strip(), ""
