"""Clones of remote repositories, made from one cache for each. Calls block.

Only the cache talks to the remote. Its git has a HOME of its own in the data folder, which is where
credentials go, and which no sandbox can read.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.api.sessions import EMPTY_REPOSITORY, Source
from turnkeeper.files import remove_tree
from turnkeeper.workspace.clones.empty import write_empty_commit
from turnkeeper.workspace.git import Git, lock_folder
from turnkeeper.workspace.snapshot.status import resolve_commit

LOOKUP_TIMEOUT = 60
_PROTOCOLS = "file:git:http:https:ssh"
_NETWORK_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy", "git_ssl_cainfo", "ssh_auth_sock")
# A URL, scp's `host:path`, or an absolute path.
_ADDRESS = re.compile(r"(?:(?:file|git|https?|ssh)://|\w[\w.@-]*:(?!:|//)|/)[^\x00-\x1f]+")
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def to_folder_name(repository: str) -> str:
    name = PurePosixPath(repository.rpartition(":")[2].removesuffix("/.git")).name.removesuffix(".git")
    return re.sub(r"[^\w.-]", "-", name).strip(".")[:60] or "repository"


def check_address(repository: str) -> None:
    if not _ADDRESS.fullmatch(repository):
        hint = "Give an https, ssh or file URL, or an absolute path."
        raise TurnkeeperError.of("repository_invalid", "`repository` is not a git URL.", hint=hint)
    try:
        url = urlsplit(repository)
    except ValueError as error:
        raise TurnkeeperError.of("repository_invalid", f"`repository` is not a URL: {error}") from error
    # Over HTTP, a token often stands in the place of the user's name.
    if url.password or (url.username and url.scheme != "ssh"):
        hint = "Put them in git/.netrc in the data folder, where the agent cannot read them."
        raise TurnkeeperError.of("repository_invalid", "The URL holds credentials.", hint=hint)


def _parse_refs(listing: str) -> dict[str, str]:
    return {name: id for id, name in re.findall(r"^([0-9a-f]+)[ \t](.+)$", listing, re.MULTILINE)}


class Remotes:
    """Looks up and clones remote repositories, through one cache for each."""

    def __init__(self, data_folder: Path) -> None:
        self._home = data_folder / "git"
        self._caches = data_folder / "repositories"

    def resolve(self, repository: str, ref: str | None) -> Source:
        """Resolve a ref to a commit.

        `ref` is a branch, a tag, a full ref or a whole commit id; by default, the remote's HEAD.
        """
        check_address(repository)
        ref = ref or "HEAD"
        names = (f"refs/heads/{ref}", f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"{ref}^{{}}", ref)
        listing = self._ask(
            self._git(), "ls-remote", "--symref", "--", repository, *names, timeout=LOOKUP_TIMEOUT
        )
        pairs = [line.split("\t") for line in listing.splitlines()]
        commits = {name: value for value, name in pairs if not value.startswith("ref: ")}
        links = {name: value.removeprefix("ref: ") for value, name in pairs if value.startswith("ref: ")}
        for name in names:
            if name in commits:
                kind, _, branch = links.get(name, name).partition("refs/heads/")
                return Source(repository, ref, commits[name], None if kind else branch)
        if _COMMIT.fullmatch(ref):
            return Source(repository, ref, ref)
        raise TurnkeeperError.of("repository_invalid", f"{repository} has no branch or tag {ref!r}.")

    def list_refs(self, repository: str) -> dict[str, str]:
        """Ask the remote for the object of each branch and tag."""
        if repository == EMPTY_REPOSITORY:
            return {}
        listing = self._ask(
            self._git(), "ls-remote", "--heads", "--tags", "--", repository, timeout=LOOKUP_TIMEOUT
        )
        return _parse_refs(listing)

    def list_cached_tags(self, repository: str) -> dict[str, str]:
        """Return the remote's tags as this machine last fetched them."""
        # It fails, and lists nothing, if there is no tag or no cache.
        listing = replace(self._git(), git_dir=self._cache(repository)).attempt("show-ref", "--tags")
        return _parse_refs(os.fsdecode(listing.stdout))

    def clone(self, source: Source, folder: Path, also: Sequence[str] = ()) -> None:
        """Clone a repository.

        The clone appears whole or not at all, and shares no file with the cache or another clone.

        `also` are further commits that it must have.
        """
        draft = folder.with_name(f".{folder.name}")
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        remove_tree(draft)
        with self._filling_cache(source, also) as (git, cache):
            git.run(
                "clone", "--quiet", "--no-checkout", "--no-hardlinks", "--template=", str(cache), str(draft)
            )
        git = Git(draft, ours=True)
        git.run("config", "remote.origin.url", source.repository)
        # It counts as pushed, even where it is on none of the remote's branches.
        git.run("update-ref", "refs/remotes/turnkeeper/start", source.commit)
        git.run(
            "checkout", "--quiet", *(["-B", source.branch] if source.branch else ["--detach"]), source.commit
        )
        draft.rename(folder)

    def open_cache(self, source: Source) -> Git:
        """Return git for a repository that has the source's commit."""
        with self._filling_cache(source) as (_, cache):
            return Git(cache, cache, ours=True)

    @contextmanager
    def _filling_cache(self, source: Source, also: Sequence[str] = ()) -> Iterator[tuple[Git, Path]]:
        """Fetch these commits into the cache, and yield it while it is still locked."""
        cache = self._cache(source.repository)
        for private in (self._caches, cache):
            private.mkdir(mode=0o700, parents=True, exist_ok=True)
        with lock_folder(cache) as lock:
            git = replace(self._git(), locks=(lock,))
            # Each time, since it also completes a cache that a crash left half made.
            format = "sha1" if len(source.commit) == 40 else "sha256"
            git.run("init", "--quiet", "--bare", "--template=", f"--object-format={format}", str(cache))
            for commit in dict.fromkeys((source.commit, *also)):
                self._fetch(replace(git, env={**git.env, "GIT_DIR": str(cache)}), source.repository, commit)
            yield git, cache

    def _fetch(self, cache: Git, repository: str, commit: str) -> None:
        # A fetch that was cut short can leave a commit without its files; it then leaves no such ref.
        kept = f"refs/sessions/{commit}"
        if resolve_commit(cache, kept):
            return
        if repository == EMPTY_REPOSITORY:
            write_empty_commit(cache, kept)
            return
        everything = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
        self._ask(cache, "fetch", "--quiet", "--prune", "--", repository, *everything)
        try:
            self._ask(cache, "fetch", "--quiet", "--", repository, f"{commit}:{kept}")
        except TurnkeeperError as error:
            detail = f"{repository} does not give the commit {commit}. {error.problem.detail}"
            raise TurnkeeperError.of("repository_invalid", detail, hint="Push that commit there.") from error

    def _cache(self, repository: str) -> Path:
        return self._caches / f"{hashlib.sha256(repository.encode()).hexdigest()[:32]}.git"

    def _git(self) -> Git:
        self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
        env = {name: value for name, value in os.environ.items() if name.lower() in _NETWORK_VARIABLES}
        env |= {"HOME": str(self._home), "GIT_CONFIG_GLOBAL": str(self._home / ".gitconfig")}
        return Git(self._home, ours=True, env={**env, "GIT_ALLOW_PROTOCOL": _PROTOCOLS})

    def _ask(self, git: Git, *arguments: str, timeout: float = 3600) -> str:
        try:
            return os.fsdecode(git.run(*arguments, timeout=timeout))
        except TurnkeeperError as error:
            raise TurnkeeperError.of("repository_unreachable", error.problem.detail) from error
