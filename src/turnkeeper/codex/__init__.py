"""Codex's own files and arguments: its binary, config, home and rollouts."""
