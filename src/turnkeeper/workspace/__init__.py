"""Workspaces and git."""
