"""Who answers a turn, and the runners that need no Codex: `action`, `inspect` and `text`."""
