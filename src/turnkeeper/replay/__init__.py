"""Rebuilds events from any record of Codex's work, with the reducer that serves live turns."""
