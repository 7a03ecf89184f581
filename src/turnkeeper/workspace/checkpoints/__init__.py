"""Snapshots of a workspace around each turn, for `diff` and `undo`."""
