"""The Codex process: its binary, its private home and sandbox, and its pipes."""
