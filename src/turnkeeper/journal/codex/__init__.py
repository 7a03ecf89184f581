"""Codex's dialect: what its frames mean to the reducer."""
