"""A stand-in for the backend that Codex uses with a ChatGPT login. It needs the `testing` extra."""

from turnkeeper.testing.chatgpt.account import Account, UsageWindow
from turnkeeper.testing.chatgpt.backend import ChatGPTBackend

__all__ = ["Account", "ChatGPTBackend", "UsageWindow"]
