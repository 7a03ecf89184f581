"""Which tools a trial's model is shown, and may call."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from turnkeeper.evals.scenario import ToolGroup

Json = dict[str, Any]

WORLD_SERVER = "world"
WORLD_NAMESPACE = f"mcp__{WORLD_SERVER}"
# Codex runs any tool that it has, offered or not. It answers a call in this namespace with an error.
REFUSED_NAMESPACE = "not_allowed"

# A tool's name, or a whole namespace.
_GROUPS: dict[ToolGroup, tuple[str, ...]] = {
    "shell": ("exec_command", "write_stdin", "shell", "shell_command", "local_shell"),
    "patch": ("apply_patch",),
    "agents": ("multi_agent_v1", "collaboration"),
    "images": ("view_image",),
    "web_search": ("web_search",),
    "questions": ("request_user_input", "request_user_input_async"),
}
# They do nothing but lead to other tools: deferred ones, and those of code mode.
_GATEWAYS = ("tool_search", "exec", "wait")
# The file tools of Claude Code, Gemini CLI and Qwen Code.
OTHERS_READING_TOOLS = ("Read", "Glob", "Grep", "read_file", "list_directory", "glob", "grep_search")
OTHERS_FILE_TOOLS = (*OTHERS_READING_TOOLS, "Edit", "Write", "edit", "replace", "write_file")
CALLS = ("function_call", "custom_tool_call")


def qualify(namespace: str | None, name: str) -> str:
    return name if namespace in (None, "functions") else f"{namespace}.{name}"


def _find_tool_lists(body: Json) -> Iterator[Json]:
    """Yield the request, and its `additional_tools` and `tool_search_output` items."""
    return (holder for holder in (body, *body["input"]) if isinstance(holder.get("tools"), list))


def list_offered_tools(body: Json) -> set[str]:
    def names(tools: list[Json], namespace: str | None) -> Iterator[str]:
        for tool in tools:
            if tool["type"] == "namespace":
                yield from names(tool["tools"], tool["name"])
            else:
                yield qualify(namespace, tool.get("name") or tool["type"])

    return {name for holder in _find_tool_lists(body) for name in names(holder["tools"], None)}


@dataclass(frozen=True)
class Toolbox:
    """The tools that a trial's model is allowed."""

    allowed: frozenset[str]

    @classmethod
    def of(cls, groups: Iterable[ToolGroup], world_tools: Iterable[str], servers: Iterable[str]) -> "Toolbox":
        own = (name for group in groups for name in _GROUPS[group])
        in_world = (qualify(WORLD_NAMESPACE, name) for name in world_tools)
        namespaces = (f"mcp__{server.replace('-', '_')}" for server in servers)
        return cls(frozenset((*_GATEWAYS, *own, *in_world, *namespaces)))

    def allows(self, name: str) -> bool:
        return name in self.allowed or name.partition(".")[0] in self.allowed

    def trim(self, body: Json) -> None:
        for holder in _find_tool_lists(body):
            holder["tools"] = self._filter(holder["tools"], None)

    def disarm(self, item: Json) -> None:
        """Turn the model's call of a tool that it was not given into one that Codex refuses."""
        if item.get("type") in CALLS and not self.allows(
            qualify(item.get("namespace"), item.get("name", ""))
        ):
            item["namespace"] = REFUSED_NAMESPACE

    def _filter(self, tools: list[Json], namespace: str | None) -> list[Json]:
        kept = []
        for tool in tools:
            if tool["type"] != "namespace":
                if self.allows(qualify(namespace, tool.get("name") or tool["type"])):
                    kept.append(tool)
            elif inner := self._filter(tool["tools"], tool["name"]):
                kept.append({**tool, "tools": inner})
        return kept
