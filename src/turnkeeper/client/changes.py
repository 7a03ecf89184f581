"""The API's operations on a session's files. None has a time limit, since a repository can be large."""

from turnkeeper.client.calls import Call, operation, route
from turnkeeper.protocol.changes import Apply, Diff, Rewritten, Undo, WorktreeInfo


class ChangeOperations:
    @operation
    def worktree(self, session: str) -> Call[WorktreeInfo]:
        return Call("GET", route("sessions", session, "worktree"), WorktreeInfo)

    @operation
    def diff(self, session: str, turn: str | None = None) -> Call[Diff]:
        """What a turn changed, or the whole session."""
        return Call("GET", route("sessions", session, "diff", turn=turn), Diff, timeout=None)

    @operation
    def patch(self, session: str, turn: str | None = None) -> Call[bytes]:
        """The same changes, whole and byte for byte, for `git apply`."""
        return Call("GET", route("sessions", session, "patch", turn=turn), bytes, timeout=None)

    @operation
    def undo(self, session: str, turn: str | None = None) -> Call[Rewritten]:
        """Take back the last turn's changes, or this turn's. A second undo takes back the first."""
        return Call("POST", route("sessions", session, "undo"), Rewritten, Undo(turn=turn), timeout=None)

    @operation
    def apply(self, session: str, *, all: bool = False) -> Call[Rewritten]:
        """Merge a worktree's changes into the user's checkout; with `all`, also those applied before."""
        return Call("POST", route("sessions", session, "apply"), Rewritten, Apply(all=all), timeout=None)
