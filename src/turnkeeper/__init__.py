"""Run the OpenAI Codex CLI unattended, and never lose a turn."""

__version__ = "0.1.0"
