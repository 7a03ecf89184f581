"""Agent programs other than Codex: their definitions, homes and sandboxed processes."""
