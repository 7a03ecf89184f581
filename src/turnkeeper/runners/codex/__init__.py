"""Runs a turn on a Codex process."""
