"""Runs a turn on an agent that speaks ACP, such as Claude Code or Gemini CLI."""
