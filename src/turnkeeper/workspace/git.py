"""The one way to run git. It runs outside the sandbox, in folders that the agent has written to.

So git starts nothing that a repository names: no hook, fsmonitor, filter, textconv, external diff,
merge driver, signer, transport or submodule. The user's own drivers are off too, since the agent
can aim them with a `.gitattributes` or rewrite the script behind one.
"""

import fcntl
import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import IO, Self

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.files import SYSTEM_PATH
from turnkeeper.redaction import error_excerpt
from turnkeeper.workspace.git_version import require_git_version

TIMEOUT = 600.0

# Newer gits also take hooks from the config, where `core.hooksPath` does not reach them. They are turned
# off by event, since a conditional include can add one that we never see, and by name.
_HOOK_EVENTS = (
    *("applypatch-msg", "pre-applypatch", "post-applypatch", "pre-rebase", "post-rewrite", "pre-auto-gc"),
    *("pre-commit", "pre-merge-commit", "prepare-commit-msg", "commit-msg", "post-commit", "post-merge"),
    *("post-checkout", "post-index-change", "reference-transaction", "pre-push"),
)
_SETTINGS = {
    "core.hooksPath": os.devnull,
    **{f"hook.{event}.enabled": "false" for event in _HOOK_EVENTS},
    "core.fsmonitor": "",
    "core.alternateRefsCommand": "true",
    "safe.bareRepository": "explicit",
    "submodule.recurse": "false",
    "status.submoduleSummary": "false",
    "diff.submodule": "short",
    # `git diff` would rewrite the index, whatever GIT_OPTIONAL_LOCKS says.
    "diff.autoRefreshIndex": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "log.showSignature": "false",
    "commit.gpgSign": "false",
    **{f"gpg.{kind}program": "false" for kind in ("", "openpgp.", "x509.", "ssh.")},
}
_HARMLESS_DRIVERS = {
    "filter": {"clean": "", "smudge": "", "process": "", "required": "false"},
    "diff": {"textconv": "/bin/cat", "cachetextconv": "false"},
    "merge": {"driver": "false"},
    "hook": {"enabled": "false"},
}
# A flag, because `.gitmodules` outranks the setting.
_NO_SUBMODULES = "--ignore-submodules=dirty"
_FLAGS = {
    "status": (_NO_SUBMODULES,),
    **dict.fromkeys(
        ("diff", "diff-files", "diff-index", "diff-tree", "log", "show", "format-patch"),
        ("--no-ext-diff", "--no-textconv", _NO_SUBMODULES),
    ),
}
# These run git in each submodule, under its own config, and no flag stops them. Left with no git
# to find, they fail there instead.
_ENTER_SUBMODULES = frozenset({"add", "commit", "describe", "mv", "rm", "submodule"})
# These read no working file's content and run no hook, which saves asking for the drivers' names.
_NEED_NO_DRIVERS = frozenset(
    {"check-attr", "config", "for-each-ref", "index-pack", "init", "merge-base", "rev-list", "rev-parse"}
)
USERS_CONFIG = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")


class TooSlow(TurnkeeperError):
    """Git was killed at its time limit."""


@cache
def find_git() -> str:
    if found := shutil.which("git", path=SYSTEM_PATH):
        require_git_version(found)
        return found
    raise TurnkeeperError.of("git_failed", f"There is no git in {SYSTEM_PATH}.", hint="Install git there.")


@contextmanager
def lock_folder(folder: Path) -> Iterator[int]:
    """Wait for sole use of a folder, among threads and processes. It leaves no file behind."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def split_paths(output: bytes) -> list[str]:
    """Return the fields of `-z` output. A name that is not UTF-8 survives, as it does in `os`."""
    return os.fsdecode(output).split("\0")[:-1]


def join_paths(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))


def quote(value: object) -> str:
    """Quote a value for git's config, or a path for a list of alternates."""
    escaped = str(value).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def printable(path: str) -> str:
    """Return a name as JSON can hold it."""
    return os.fsencode(path).decode(errors="backslashreplace")


@dataclass(frozen=True)
class Git:
    """Git in one folder. Calls block. Make a new one for each job: it remembers the drivers' names.

    A command that only reads leaves the index alone. Give `index` to one that writes.
    """

    folder: Path
    # With it, `folder` is the top of the working tree, and no `.git` there is believed.
    git_dir: Path | None = None
    index: Path | None = None
    # The git folder is one that no agent can write, and no other config is read.
    ours: bool = False
    # Added last, such as GIT_ALLOW_PROTOCOL for a clone.
    env: Mapping[str, str] = field(default_factory=dict)
    # Held open by git, so that a lock outlasts a server that is killed while git works.
    locks: tuple[int, ...] = ()
    # A command that runs its arguments in a sandbox, for a git folder that an agent can write.
    sandbox: tuple[str, ...] = ()

    def run(
        self,
        *arguments: str,
        input: bytes | IO[bytes] = b"",
        output: IO[bytes] | None = None,
        timeout: float = TIMEOUT,
    ) -> bytes:
        """Run git, and return what it printed, unless that goes to `output`. Raises `git_failed`."""
        done = self.attempt(*arguments, input=input, output=output, timeout=timeout)
        if done.returncode:
            words = error_excerpt(done.stderr.decode(errors="replace")) or f"exit code {done.returncode}"
            # Git does not always say so, as when it cannot write its output.
            full = "No space left" in words or (
                output and output.seekable() and not os.fstatvfs(output.fileno()).f_bavail
            )
            hint = "The disk is full. Free some space, and try again." if full else None
            raise TurnkeeperError.of("git_failed", f"git {arguments[0]}: {words}", hint=hint)
        return done.stdout or b""

    def text(self, *arguments: str, input: bytes = b"") -> str:
        return os.fsdecode(self.run(*arguments, input=input)).removesuffix("\n")

    def paths(self, *arguments: str, timeout: float = TIMEOUT) -> list[str]:
        """Run a command that was given `-z`, and return its fields."""
        return split_paths(self.run(*arguments, timeout=timeout))

    def attempt(
        self,
        *arguments: str,
        input: bytes | IO[bytes] = b"",
        output: IO[bytes] | None = None,
        timeout: float = TIMEOUT,
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a command whose exit code is an answer. Raises only if git does not start or end."""
        command, *rest = arguments
        try:
            env = self._environment(command)
            variables = (f"{name}={value}" for name, value in env.items())
            launcher = (*self.sandbox, "/usr/bin/env", *variables) if self.sandbox else ()
            return subprocess.run(
                [*launcher, find_git(), "--no-pager", command, *_FLAGS.get(command, ()), *rest],
                cwd=self.folder,
                env=env,
                input=input if isinstance(input, bytes) else None,
                stdin=None if isinstance(input, bytes) else input,
                stdout=output or subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=self.locks,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise TooSlow.of("git_failed", f"git {command} took over {timeout:g} seconds.") from None
        except OSError as error:
            if not os.path.isdir(self.folder):
                hint = "Put the folder back, or start a new session."
                raise TurnkeeperError.of("workspace_invalid", f"{self.folder} is gone.", hint=hint) from error
            raise TurnkeeperError.of("git_failed", f"git {command} did not start: {error}") from error

    def _environment(self, command: str) -> dict[str, str]:
        env = {
            "PATH": SYSTEM_PATH,
            "LC_ALL": "C",
            "GIT_OPTIONAL_LOCKS": "0",
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_EDITOR": "false",
            "GIT_NO_REPLACE_OBJECTS": "1",
            # A partial clone fetches what it lacks, through a command that its config may name.
            "GIT_NO_LAZY_FETCH": "1",
            "GIT_ALLOW_PROTOCOL": "",
        }
        settings = _SETTINGS
        if self.ours:
            env |= {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
        else:
            env |= {name: os.environ[name] for name in USERS_CONFIG if name in os.environ}
            if command not in _NEED_NO_DRIVERS:
                settings = settings | self._disabled_drivers
        if command in _ENTER_SUBMODULES:
            env |= {"PATH": os.devnull, "GIT_EXEC_PATH": os.devnull}
        if self.git_dir:
            env |= {"GIT_DIR": str(self.git_dir), "GIT_WORK_TREE": str(self.folder)}
        if self.index:
            env["GIT_INDEX_FILE"] = str(self.index)
        for number, (key, value) in enumerate(settings.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return {**env, "GIT_CONFIG_COUNT": str(len(settings)), **self.env}

    @cached_property
    def config(self) -> dict[str, str]:
        """The config as git reads it here. Keys are in lower case, but for a subsection."""
        entries = (entry.partition("\n") for entry in self.paths("config", "-z", "--list"))
        return {key: value if has_value else "true" for key, has_value, value in entries}

    @cached_property
    def _disabled_drivers(self) -> dict[str, str]:
        drivers = {key.rpartition(".")[0] for key in self.config if key.count(".") > 1}
        return {
            f"{driver}.{key}": value
            for driver in drivers
            for key, value in _HARMLESS_DRIVERS.get(driver.partition(".")[0], {}).items()
        }


@dataclass(frozen=True)
class Repository:
    root: Path
    git_dir: Path
    # Differs from `git_dir` in a linked worktree; objects and branches are here.
    common_dir: Path

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        """Return the repository that the folder is in, if any. Raises if git cannot or will not read it."""
        if not any(_has_git(parent) for parent in (folder, *folder.parents)):
            return None
        git = Git(folder)
        questions = ("--show-toplevel", "--git-dir", "--git-common-dir")
        answers = git.text("rev-parse", "--path-format=absolute", *questions).split("\n")
        if len(answers) != len(questions):
            # A folder's name has a line break.
            answers = [git.text("rev-parse", "--path-format=absolute", question) for question in questions]
        found = cls(*(Path(answer).resolve() for answer in answers))
        if not folder.resolve().is_relative_to(found.root):
            raise TurnkeeperError.of("git_failed", f"core.worktree points from {folder} to {found.root}.")
        return found

    def git(self, index: Path | None = None) -> Git:
        return Git(self.root, self.git_dir, index)


def find_git_dirs(modules: Path) -> Iterator[Path]:
    """Yield the git folder of each submodule, following no link."""
    for parent, folders, files in () if modules.is_symlink() else os.walk(modules):
        if "HEAD" in files and "objects" in folders:
            folders[:] = [name for name in folders if name == "modules"]
            yield Path(parent)


def _has_git(folder: Path) -> bool:
    # While a command runs, Codex's sandbox puts an empty `.git` in a workspace that has none.
    marker = folder / ".git"
    return os.path.isfile(marker / "HEAD") or (os.path.isfile(marker) and os.path.getsize(marker) > 0)
