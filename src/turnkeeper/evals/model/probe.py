"""A stand-in for the model that looks for the world's tools, the way a model would have to."""

import re
from collections.abc import AsyncGenerator, Collection

from turnkeeper.evals.model.scripted import is_code_mode
from turnkeeper.evals.model.toolbox import WORLD_NAMESPACE, Json, list_offered_tools, qualify
from turnkeeper.evals.scoring.violations import Violation
from turnkeeper.testing import steps
from turnkeeper.testing.steps import ModelRequest


class Prober:
    """A stand-in model that records which of the world's tools it can reach."""

    def __init__(self, wanted: Collection[str]) -> None:
        self._wanted = wanted
        self._looked = False
        # How the model gets to each tool, by the tool's name.
        self.reached: dict[str, str] = {}

    async def __call__(self, request: ModelRequest) -> AsyncGenerator[Json]:
        for name in sorted(list_offered_tools(request.body)):
            self.reached.setdefault(name, "through tool_search" if self._looked else "directly")
        if self._looked and is_code_mode(request):
            for namespace, name in re.findall(r"tool:(?:(mcp__\w+?)__)?(\w+)", request.tool_outputs[-1]):
                self.reached.setdefault(qualify(namespace or None, name), "in code mode")
        for event in self._step(request)(request):
            yield event

    def violations(self) -> list[Violation]:
        return [
            Violation("tool_not_reached", f"The model is never shown the world's tool {name}.")
            for name in self._wanted
            if qualify(WORLD_NAMESPACE, name) not in self.reached
        ]

    def _step(self, request: ModelRequest) -> steps.Step:
        looked, self._looked = self._looked, True
        if not looked and is_code_mode(request):
            return steps.code('text(ALL_TOOLS.map(tool => "tool:" + tool.name).join(" "))')
        if not looked and self._wanted and "tool_search" in self.reached:
            search = {"type": "tool_search_call", "execution": "client"}
            return steps.items(
                *(
                    {**search, "call_id": f"find_{name}", "arguments": {"query": name}}
                    for name in self._wanted
                )
            )
        return steps.say("The probe is over.")
