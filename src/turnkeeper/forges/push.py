"""Pushes one commit to a forge, or fetches a branch. Calls block.

Git runs in an empty repository that borrows the objects. So it reads no config, hook or `.lfsconfig` of the
user's or the agent's, and none of those can send the token elsewhere or push another ref.
"""

import base64
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.files import remove_tree
from turnkeeper.forges.base import LOOPBACK, Remote
from turnkeeper.formatting import escape_controls, join_names
from turnkeeper.redaction import Redactor, error_excerpt
from turnkeeper.workspace.fast_forward import is_ancestor
from turnkeeper.workspace.git import Git, TooSlow, lock_folder, quote
from turnkeeper.workspace.objects import detect_algorithm
from turnkeeper.workspace.snapshot.filters import LFS_POINTER
from turnkeeper.workspace.snapshot.objects import read_objects

_TIMEOUT = 3600
_MAX_POINTER_BYTES = 1024
_LFS_BATCH = 500
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_CONFIG = """
[http]
followRedirects = false
lowSpeedLimit = 1
lowSpeedTime = 120
[lfs]
url = {url}/info/lfs
locksVerify = false
[lfs "transfer"]
maxRetries = 2
[remote "forge"]
url = {url}
"""
_NOISE = re.compile(r"^(To .*|error: failed to push .*|((remote|error|fatal): *)+)", re.MULTILINE)
_UNAUTHORIZED = re.compile(r"could not read Username|Authentication failed|error: 40[13]|Authorization error")
_UNREACHABLE = re.compile(
    r"(?i)could not resolve|connect|timed out|timeout|too slow|hung up|server error|(error:|HTTP) (5\d\d|429)"
)


@dataclass(frozen=True)
class Pusher:
    """A repository with one remote, the forge, and the objects of the task's."""

    git: Git
    remote: Remote

    def list_branches(self, *names: str) -> dict[str, str]:
        """Return the commit of each of these branches that the forge has."""
        listing = self._ask("ls-remote", "forge", *(f"refs/heads/{name}" for name in names))
        commits = {ref: commit for commit, ref in (line.split("\t") for line in listing.splitlines())}
        return {name: commits[f"refs/heads/{name}"] for name in names if f"refs/heads/{name}" in commits}

    def is_on_branch(self, commit: str, branch: str, tip: str) -> bool:
        """Tell whether a branch of the forge's, last seen at `tip`, has a commit."""
        if is_ancestor(self.git, commit, tip):
            return True
        return is_ancestor(self.git, commit, self.fetch(branch, commit))

    def fetch(self, branch: str, known: str) -> str:
        """Fetch a branch of the forge's, and return its commit."""
        # With this ref, only what is newer than the known commit is fetched.
        self.git.run("update-ref", "refs/heads/start", known)
        self._ask("fetch", "--quiet", "--no-tags", "forge", f"+refs/heads/{branch}:refs/heads/base")
        return self.git.text("rev-parse", "refs/heads/base")

    def copy_to(self, git: Git, commit: str, known: str) -> None:
        """Give a repository that has `known` the objects of a fetched commit."""
        with tempfile.TemporaryFile(dir=self.git.folder) as pack:
            wanted = f"{commit}\n^{known}\n".encode()
            self.git.run("pack-objects", "-q", "--revs", "--non-empty", "--stdout", input=wanted, output=pack)
            if os.fstat(pack.fileno()).st_size:
                pack.seek(0)
                git.run("index-pack", "--stdin", input=pack)

    def push(self, commit: str, branch: str, *, replacing: str | None, since: str) -> None:
        """Put a branch at a commit, if it is still at `replacing`. The forge has all up to `since`."""
        self._upload_large_files(commit, since)
        ref = f"refs/heads/{branch}"
        lease = f"--force-with-lease={ref}:{replacing or ''}"
        self._ask("push", "--no-thin", lease, "forge", f"{commit}:{ref}")

    def _upload_large_files(self, commit: str, since: str) -> None:
        small = f"--filter=blob:limit={_MAX_POINTER_BYTES}"
        listing = self.git.text(
            "rev-list", "--objects", "--no-object-names", small, commit, f"^{since}", "--"
        )
        blobs = (piece for _, kind, piece in read_objects(self.git, listing.split()) if kind == "blob")
        ids = sorted({pointer[1].decode() for blob in blobs if (pointer := LFS_POINTER.fullmatch(blob))})
        stored = self.git.folder / "lfs" / "objects"
        if missing := [id[:12] for id in ids if not (stored / id[:2] / id[2:4] / id).is_file()]:
            detail = f"The commit points to LFS objects that this machine lacks: {join_names(missing)}."
            raise TurnkeeperError.of("push_refused", detail)
        for start in range(0, len(ids), _LFS_BATCH):
            self._ask("lfs", "push", "--object-id", "forge", *ids[start : start + _LFS_BATCH])

    def _ask(self, *arguments: str) -> str:
        preface = f"git {arguments[0]} failed for {self.remote.url}:"
        # Of LFS only the batch gets the token. Its answer says how to authorize each upload.
        env = _build_environment(self.remote, "/info/lfs/objects/batch" if arguments[0] == "lfs" else "")
        try:
            done = replace(self.git, env={**self.git.env, **env}).attempt(*arguments, timeout=_TIMEOUT)
        except TooSlow as error:
            raise TurnkeeperError.of("forge_unreachable", f"{preface} {error.problem.detail}") from error
        if done.returncode == 0:
            return os.fsdecode(done.stdout)
        words = Redactor([self.remote.token]).text(done.stderr.decode(errors="replace"))
        code = _choose_code(words.replace(self.remote.url, ""))
        cause = " ".join(_NOISE.sub("", words).split())
        raise TurnkeeperError.of(code, f"{preface} {escape_controls(error_excerpt(cause))}")


def _choose_code(stderr: str) -> str:
    if "rejected]" in stderr:
        return "push_refused"
    if _UNAUTHORIZED.search(stderr):
        return "forge_unauthorized"
    return "forge_unreachable" if _UNREACHABLE.search(stderr) else "push_refused"


@contextmanager
def open_pusher(folder: Path, source: Path, remote: Remote, commit: str) -> Iterator[Pusher]:
    """Make the repository in a private `folder`, for as long as the block runs. `source` is a git folder."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    root = folder / "push.git"
    # A push that outlives a killed server keeps the lock, so the next one comes after it.
    with lock_folder(folder) as lock:
        remove_tree(root)
        try:
            format = f"--object-format={detect_algorithm(commit)}"
            Git(folder, ours=True).run("init", "--quiet", "--bare", "--template=", format, str(root))
            _borrow_objects(root, source)
            with (root / "config").open("a") as config:
                config.write(_CONFIG.format(url=f"{remote.url}.git"))
            env = {"GIT_DIR": str(root), "HOME": str(root)}
            yield Pusher(Git(root, ours=True, env=env, locks=(lock,)), remote)
        finally:
            remove_tree(root)


def _borrow_objects(root: Path, source: Path) -> None:
    (root / "objects" / "info" / "alternates").write_bytes(os.fsencode(f"{quote(source / 'objects')}\n"))
    if (source / "shallow").exists():
        shutil.copyfile(source / "shallow", root / "shallow")
    # Only the objects are shared: Git LFS logs its environment beside them when it fails.
    storage = Git(source, source).config.get("lfs.storage", "lfs")
    if (large_files := source / storage / "objects").is_dir():
        (root / "lfs").mkdir()
        (root / "lfs" / "objects").symlink_to(large_files)


def _build_environment(remote: Remote, path: str) -> dict[str, str]:
    """Return the variables that give git the token for one path. It is in no file or argument."""
    credentials = base64.b64encode(f"x-access-token:{remote.token}".encode()).decode()
    header = f"'http.{remote.url}.git{path}.extraHeader=Authorization: Basic {credentials}'"
    env = {"GIT_CONFIG_PARAMETERS": header, "GIT_ALLOW_PROTOCOL": urlsplit(remote.url).scheme}
    if urlsplit(remote.url).hostname not in LOOPBACK:
        env |= {name: value for name, value in os.environ.items() if name.lower() in _PROXY_VARIABLES}
    if certificates := os.environ.get("SSL_CERT_FILE"):
        env["GIT_SSL_CAINFO"] = certificates
    return env
