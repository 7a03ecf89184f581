"""What answers a turn: Codex, a declared action, `inspect` or `text`."""
