"""Evaluate Codex on what it did, not on what it says. See docs/evaluations.md."""

from turnkeeper.evals.world import Blocked, Refused, World

__all__ = ["Blocked", "Refused", "World"]
