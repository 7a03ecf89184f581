"""Brings the inner and the outer git folder into agreement.

Each ref and index entry is compared with its value at the last sync, so a change on either side is kept.
A sync that was cut short is completed by the next.
"""

from functools import cached_property
from pathlib import Path

from turnkeeper.workspace.git import lock_folder, printable
from turnkeeper.workspace.private_git import index
from turnkeeper.workspace.private_git.folder import PrivateGit, Seen, stamp_outer
from turnkeeper.workspace.private_git.objects import LFS_OBJECTS, export_lfs_objects, export_objects
from turnkeeper.workspace.private_git.refs import HEADS, OWN, REMOTES, Head, Refs, name_stashes
from turnkeeper.workspace.private_git.submodules import write_placeholders
from turnkeeper.workspace.snapshot.status import resolve_commit

# A round that writes is followed by another, since a command in the background may have written too.
MAX_ROUNDS = 6


def sync(private: PrivateGit, bwrap: Path) -> str:
    """Sync both ways. Returns why a branch could not move, if one could not. It blocks."""
    with lock_folder(private.folder):
        for _ in range(MAX_ROUNDS):
            round = _Round(private, bwrap)
            if round.run():
                break
        return printable(" ".join(round.warnings))


class _Round:
    def __init__(self, private: PrivateGit, bwrap: Path) -> None:
        self._private = private
        self._state = state = private.load()
        self._repository = state.repository
        # Before anything is read, so that a later write makes them stale.
        self._now = Seen(private.stamp_inner(), stamp_outer(self._repository))
        self._inner = Refs.read(private.open_inner(state, bwrap), private.inner)
        self._outer = Refs.read(self._repository.git(), self._repository.git_dir)
        self.warnings: list[str] = []

    def run(self) -> bool:
        """Return whether the two sides agreed already."""
        state = self._state
        inner = self._inner
        outer = self._outer
        heads = inner.head, outer.head
        write_placeholders(self._private.inner, self._private.find_mount_point(state))
        export_lfs_objects(self._private.inner, Path(state.lent[LFS_OBJECTS]))
        self._export([*self._list_tips(), *inner.stashes, *inner.merge_heads])
        self._sync_refs()
        self._sync_stashes()
        self._import_head(*heads)
        if not (inner.written or outer.written):
            self._export_head()
        index_written = self._sync_index()
        self._sync_merge_heads()
        settled = not (inner.written or outer.written or index_written)
        state.inner_head = inner.head
        state.outer_head = outer.head
        self._private.save(state)
        # A branch that is held must be tried again, and no stamp shows that a checkout has left it.
        outer_stamps = {} if self.warnings else self._now.outer
        self._private.save_seen(Seen(self._now.inner, outer_stamps) if settled else Seen())
        return settled

    def _is_shared(self, name: str) -> bool:
        return self._state.branch in (None, name)

    def _list_tips(self) -> list[str]:
        """Return the inner refs' new objects. What a worktree's agent fetched is not its work."""
        tips = [
            id
            for name, id in self._inner.values.items()
            if id != self._state.refs.get(name) and (self._is_shared(name) or not name.startswith(REMOTES))
        ]
        return [*tips, *filter(None, [self._inner.head.commit])]

    def _export(self, wanted: list[str]) -> None:
        known = {*self._outer.values.values(), *self._outer.own.values(), *self._outer.stashes}
        new = set(wanted) - known
        export_objects(self._inner.git, self._repository, new, known, self._private.folder)

    def _sync_refs(self) -> None:
        inner = self._inner
        outer = self._outer
        agreed = self._state.refs
        imports: dict[str, str | None] = {}
        exports: dict[str, str | None] = {}
        for name in sorted({*inner.values, *outer.values, *agreed}):
            agents = inner.values.get(name)
            users = outer.values.get(name)
            old = agreed.get(name)
            if agents == users:
                continue
            if users and users != old and name.startswith(HEADS) and self._is_shared(name):
                self._state.users_tips[name] = users
            if agents == old or (users != old and self._is_ancestor(agents, users)):
                if self._may_import(name):
                    imports[name] = users
                elif users and self._is_shared(name):
                    self._warn_of_users_commits(name, users)
            elif self._is_shared(name) and self._may_export(name, agents, users, old):
                exports[name] = agents
        inner.update(imports)
        outer.update(exports)
        for name in {*inner.values, *agreed}:
            if (value := inner.values.get(name)) == outer.values.get(name):
                agreed.pop(name, None)
                agreed |= {name: value} if value else {}
        own = {
            OWN + name.removeprefix("refs/"): id
            for name, id in inner.values.items()
            if id != agreed.get(name) and not name.startswith(REMOTES)
        }
        if self._state.branch:
            outer.replace_own(own | name_stashes(inner.stashes), keeper=self._private.folder.parent.name)
        else:
            outer.replace_own(own, keeper=None)

    def _may_import(self, name: str) -> bool:
        """A branch that is checked out must not move without its files, or the next commit would revert."""
        if name != self._inner.head.ref:
            return True
        return name == self._outer.head.ref and name not in self._checked_out_elsewhere

    def _may_export(self, name: str, agents: str | None, users: str | None, old: str | None) -> bool:
        if agents is None:
            return not self._state.branch and users == old and name not in self._state.users_tips
        if not name.startswith(HEADS):
            return users == old
        if self._drops_users_commits(name, agents, moved=users != old):
            self._warn_of_users_commits(name, self._state.users_tips[name])
            return False
        if name in self._checked_out_elsewhere:
            self.warnings.append(
                f"The branch {name.removeprefix(HEADS)} is checked out elsewhere, so it stays where it is. "
                "It gets the session's commits once that checkout has left it."
            )
            return False
        return True

    def _drops_users_commits(self, name: str, commit: str, *, moved: bool) -> bool:
        """A commit that was rebased is not dropped. Nor is an old one that another ref has."""
        git = self._outer.git
        tip = self._state.users_tips.get(name)
        if tip is None or resolve_commit(git, tip) is None:
            return False
        branch = name.removeprefix(HEADS)
        elsewhere = () if moved else ("--not", f"--exclude={branch}", "--branches", "--tags", "--remotes")
        return bool(
            git.run("rev-list", "--cherry-pick", "--left-only", f"{tip}...{commit}", *elsewhere, "--")
        )

    def _warn_of_users_commits(self, name: str, tip: str) -> None:
        branch = name.removeprefix(HEADS)
        self.warnings.append(
            f"The branch {branch} has commits from outside the session that the session's copy of it lacks, "
            f"so it stays where it is. To go on, merge {tip[:12]} in the session, or rebase onto it."
        )

    @cached_property
    def _checked_out_elsewhere(self) -> list[str]:
        lines = self._outer.git.paths("worktree", "list", "--porcelain", "-z")
        branches = [line.removeprefix("branch ") for line in lines if line.startswith("branch ")]
        if self._outer.head.ref in branches:
            branches.remove(self._outer.head.ref)
        return branches

    def _is_ancestor(self, older: str | None, newer: str | None) -> bool:
        if not (older and newer):
            return False
        return not self._outer.git.attempt("merge-base", "--is-ancestor", older, newer).returncode

    def _sync_stashes(self) -> None:
        """In a clone. A worktree's outer stash is the user's, and is left alone."""
        if self._state.branch:
            return
        inner = self._inner
        outer = self._outer
        dropped = set(self._state.stashes) - (inner.stashes.keys() & outer.stashes.keys())
        merged = {id: message for id, message in (inner.stashes | outer.stashes).items() if id not in dropped}
        for side in (inner, outer):
            side.replace_stashes(merged)
        self._state.stashes = list(merged)

    def _import_head(self, agents: Head, users: Head) -> None:
        """Follow a checkout, or a commit on a detached HEAD, that the user made in the working tree."""
        state = self._state
        inner = self._inner
        before = state.outer_head
        if not users.commit or users == before or (users.ref and users.ref == before.ref):
            return
        state.stays_detached = not users.ref and (state.stays_detached or users.commit == agents.commit)
        if users == Head(None, agents.commit):
            return
        if agents != state.inner_head:
            # Both have moved. The agent's HEAD wins, so the user's commits need a name.
            if not (users.ref or self._is_ancestor(users.commit, agents.commit)):
                inner.update({f"{HEADS}user-{users.commit[:12]}": users.commit})
        elif users.ref and inner.values.get(users.ref) == users.commit:
            inner.move_head(users)
        elif agents.ref and not (users.ref or before.ref) and self._is_ancestor(agents.commit, users.commit):
            inner.update({agents.ref: users.commit})
            state.users_tips[agents.ref] = users.commit
        else:
            inner.move_head(Head(None, users.commit))

    def _export_head(self) -> None:
        """Put the outer HEAD at the agent's commit, and on its branch where that is the same outside."""
        agents = self._inner.head
        outer = self._outer
        if agents == outer.head or not agents.commit:
            return
        attached = (
            agents.ref
            and not self._state.stays_detached
            and self._is_shared(agents.ref)
            and outer.values.get(agents.ref) == agents.commit
            and agents.ref not in self._checked_out_elsewhere
        )
        if attached:
            outer.move_head(agents)
        elif agents.commit != outer.head.commit or (outer.head.ref and agents.ref):
            outer.move_head(Head(None, agents.commit))

    def _sync_index(self) -> bool:
        """Return whether it wrote. Where both sides changed a path, the agent's entry wins."""
        inner = self._inner.git
        outer = self._outer.git
        seen = self._private.load_seen()
        files = (
            (str(self._private.inner / "index"), seen.inner, self._now.inner),
            (str(self._repository.git_dir / "index"), seen.outer, self._now.outer),
        )
        if all(before.get(file) == now[file] for file, before, now in files):
            return False
        agreed = self._private.load_index()
        agents, users = map(index.read_entries, (inner, outer))
        changes = index.find_changes(agreed, users) | index.find_changes(agreed, agents)
        merged = {path: stages for path, stages in (agreed | changes).items() if stages}
        exports, imports = (index.find_changes(side, merged) for side in (users, agents))
        self._export(list(index.list_blobs(exports)))
        index.write_entries(outer, users, exports)
        index.write_entries(inner, agents, imports)
        refreshed = index.refresh_filtered(inner, self._repository)
        index.set_submodules_watched(outer, merged, watched=False)
        if changes:
            self._private.save_index(merged)
        return bool(exports or imports or refreshed)

    def _sync_merge_heads(self) -> None:
        inner = self._inner
        outer = self._outer
        changed = outer if inner.merge_heads == self._state.merge_heads else inner
        self._state.merge_heads = changed.merge_heads
        for side in (inner, outer):
            side.replace_merge_heads(self._state.merge_heads)
