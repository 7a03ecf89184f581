"""A session's own linked worktree of the user's repository."""
