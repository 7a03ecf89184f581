"""Commits a session's files inside its sandbox, and moves them onto a new base there."""

import shlex
from dataclasses import dataclass

from turnkeeper.api.options import Options
from turnkeeper.runtime.commands import run_git_script
from turnkeeper.runtime.git_sync import sync_git
from turnkeeper.settings import Settings
from turnkeeper.workspace.executor import finish_in_thread
from turnkeeper.workspace.git import Git, Repository, printable
from turnkeeper.workspace.snapshot.filters import find_filters

# A large file that the user has not fetched stays a pointer, as in their own checkout.
OFFLINE_LFS = "export GIT_LFS_SKIP_DOWNLOAD_ERRORS=1\n"
# No hook runs and nothing is signed. The session is asleep, so a lock is one that a crash left.
_PREAMBLE = """
git() { command git -c core.hooksPath=/dev/null -c commit.gpgSign=false "$@"; }
rm -f "$(git rev-parse --git-path index.lock)" "$(git rev-parse --git-path HEAD.lock)"
"""
# Whatever the agent has committed or staged, only its files count, and each goes through its filter.
_SNAPSHOT = """
git update-ref --no-deref HEAD {parent}
git reset --quiet --no-refresh
git {strict} add --all
tree=$(git write-tree)
if [ "$tree" != "$(git rev-parse 'HEAD^{{tree}}')" ]; then
    commit=$(printf %s {message} | git commit-tree -p HEAD "$tree")
    git update-ref --no-deref HEAD "$commit"
fi
"""
# The files are kept under a ref first, so a repeat starts from the same ones. A conflict is no failure.
_REBASE = """
if ! git rev-parse --quiet --verify {kept} >/dev/null; then
    {snapshot}
    git update-ref {kept} HEAD
fi
git reset --quiet --hard {new_base}
if [ "$(git rev-parse {kept})" != {old_base} ]; then
    git cherry-pick --no-commit {kept} || [ -n "$(git ls-files --unmerged)" ]
fi
"""
# A reset leaves a checked-out submodule at its old commit, which would then be checked or committed.
FOLLOW_SUBMODULES = """
git -c core.quotePath=false ls-files --stage | grep '^160000 ' | while read -r _ commit stage path; do
    if [ "$stage" = 0 ] && [ -e "$path/.git" ] && [ "$(git -C "$path" rev-parse HEAD)" != "$commit" ]; then
        git -C "$path" checkout --quiet --detach "$commit"
    fi
done
"""


@dataclass(frozen=True)
class Committer:
    """Works on the files of a session that is asleep and held."""

    settings: Settings
    session_id: str
    repository: Repository
    options: Options
    author: str
    time: float

    async def commit(self, parent: str, message: str, branch: str | None) -> None:
        """Put HEAD, and `branch` if given, at a commit of all the files, or at `parent` if it has them."""
        script = await self._write_snapshot(parent, message)
        if branch:
            ref = shlex.quote(f"refs/heads/{branch}")
            script += f"git update-ref {ref} HEAD\ngit symbolic-ref HEAD {ref}\n"
        await self._run(script)

    async def take_back(self, parent: str) -> None:
        """Drop the commit, and leave its changes in the files."""
        await self._run(f"git reset --quiet --no-refresh {parent}")

    async def rebase(self, old_base: str, new_base: str, number: int) -> list[str]:
        """Move the changes in the files onto a new base. Returns the paths that conflict."""
        snapshot = await self._write_snapshot(old_base, "The work before it moved to a new base\n")
        kept = f"refs/worktree/before-attempt-{number}"
        script = _REBASE.format(kept=kept, snapshot=snapshot, old_base=old_base, new_base=new_base)
        await self._run(OFFLINE_LFS + script + FOLLOW_SUBMODULES)
        unmerged = await finish_in_thread(self.repository.git().paths, "ls-files", "-z", "--unmerged")
        return sorted({printable(line.partition("\t")[2]) for line in unmerged})

    async def _write_snapshot(self, parent: str, message: str) -> str:
        # Unless a filter is required, git stores the file as it is when the filter is missing or fails.
        filters = await finish_in_thread(_find_needed_filters, self.repository.git(), parent)
        strict = " ".join(f"-c {shlex.quote(f'filter.{name}.required=true')}" for name in filters)
        return _SNAPSHOT.format(parent=parent, strict=strict, message=shlex.quote(message))

    async def _run(self, script: str) -> None:
        name, _, email = self.author.removesuffix(">").partition(" <")
        identity = {"NAME": name, "EMAIL": email, "DATE": f"@{int(self.time)} +0000"}
        exports = "".join(
            f"export GIT_{role}_{field}={shlex.quote(value)}\n"
            for role in ("AUTHOR", "COMMITTER")
            for field, value in identity.items()
        )
        root = self.repository.root
        await run_git_script(self.settings, self.session_id, root, self.options, exports + _PREAMBLE + script)
        await finish_in_thread(sync_git, self.settings, self.session_id)


def _find_needed_filters(git: Git, parent: str) -> list[str]:
    """Name the filters of the files that may have changed."""
    changed = git.paths("diff-index", "-z", "--name-only", "--diff-filter=d", parent, "--")
    new = git.paths("ls-files", "-z", "--others", "--exclude-standard")
    return sorted(set(find_filters(git, [*changed, *new]).values()))
