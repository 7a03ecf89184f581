"""A session's own clone of a remote repository."""
