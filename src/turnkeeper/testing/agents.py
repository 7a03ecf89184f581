"""Points agents other than Codex at a scripted model, with made-up keys."""

import json
from typing import Any

AGENT_KEY = "scripted-agent-key-0000"
PROGRAMS = {"claude": "claude-agent-acp", "gemini": "gemini", "qwen": "qwen"}

_QWEN_SETTINGS = {
    "security": {"auth": {"selectedType": "openai"}},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False},
    # These call the model by themselves, and would use up the script's steps.
    "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False, "enableAutoSkill": False},
    "ui": {"enableFollowupSuggestions": False},
    "tools": {"approvalMode": "default"},
}


def build_agent_variables(name: str, model_url: str) -> dict[str, str]:
    """Return what a user of this agent has in their shell."""
    origin = model_url.removesuffix("/v1")
    return {
        # Or a script would have to search for an MCP tool before it calls one.
        "claude": {
            "ANTHROPIC_BASE_URL": origin,
            "ANTHROPIC_API_KEY": AGENT_KEY,
            "ENABLE_TOOL_SEARCH": "false",
        },
        # With no model named, a classifier picks one for each prompt.
        "gemini": {
            "GOOGLE_GEMINI_BASE_URL": origin,
            "GEMINI_API_KEY": AGENT_KEY,
            "GEMINI_MODEL": "gemini-2.5-pro",
        },
        "qwen": {"QWEN_API_KEY": AGENT_KEY},
    }[name]


def build_qwen_settings(model_url: str) -> dict[str, Any]:
    """Return `[agents.qwen]`, for Qwen Code, which is not built in."""
    return {
        "command": ["qwen", "--acp"],
        "api": "openai",
        "base_url": model_url,
        "key_env": "QWEN_API_KEY",
        "model": "qwen3-coder-plus",
        "home_env": "QWEN_HOME",
        "env": {"OPENAI_MODEL": "{model}", "QWEN_CODE_NO_RELAUNCH": "true"},
        "files": {"settings.json": json.dumps(_QWEN_SETTINGS)},
        "instructions_file": "QWEN.md",
        "conversation": "projects/{slug}/chats",
        "repository_settings": [".qwen"],
    }
