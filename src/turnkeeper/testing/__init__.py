"""Test an integration offline: the real Codex and a real server, with a scripted model.

For pytest fixtures, add `pytest_plugins = ["turnkeeper.testing.fixtures"]` to a conftest.py.
"""

from turnkeeper.testing.model import ScriptedModel
from turnkeeper.testing.rig import Rig
from turnkeeper.testing.steps import (
    Gate,
    ModelRequest,
    Step,
    ask,
    call,
    code,
    cut,
    failed,
    http_error,
    items,
    mcp,
    patch,
    say,
    shell,
    spawn_agent,
    stall,
    together,
    write_file,
)

__all__ = [
    "Gate",
    "ModelRequest",
    "Rig",
    "ScriptedModel",
    "Step",
    "ask",
    "call",
    "code",
    "cut",
    "failed",
    "http_error",
    "items",
    "mcp",
    "patch",
    "say",
    "shell",
    "spawn_agent",
    "stall",
    "together",
    "write_file",
]
