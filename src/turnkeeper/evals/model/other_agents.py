"""The proxy and the script's player for an agent other than Codex, which speaks its own provider's API."""

import asyncio
import json
import re
from collections import deque
from collections.abc import AsyncGenerator, Collection
from pathlib import Path

from turnkeeper.api.sessions import Usage
from turnkeeper.evals.model.proxy import Model, ModelCall, Proxy
from turnkeeper.evals.model.scripted import fill
from turnkeeper.evals.model.toolbox import OTHERS_FILE_TOOLS, WORLD_SERVER, Json, Toolbox
from turnkeeper.evals.scenario import Scenario, Script, Step, ToolGroup
from turnkeeper.sandbox.gateway.model_apis import ModelApi
from turnkeeper.testing import steps
from turnkeeper.testing.other_apis import SIDE_ANSWER, OtherRequest
from turnkeeper.testing.steps import ModelRequest

_WORLD_TOOL = re.compile(rf"mcp_+{WORLD_SERVER}_+(?P<name>.+)")
# Sub-agents, the web and questions, which a scenario would have to ask for.
_EXTRAS = re.compile(r"(?i)agent|^task$|workflow|web_?(search|fetch)|ask_?user")
# They only lead to other tools, or to a skill's text.
_GATEWAYS = ("ToolSearch", "tool_search", "Skill", "skill", "activate_skill")


def is_given(tool: str, groups: Collection[ToolGroup]) -> bool:
    if _WORLD_TOOL.fullmatch(tool) or tool in _GATEWAYS:
        return True
    if "shell" in groups:
        return not _EXTRAS.search(tool)
    return "patch" in groups and tool in OTHERS_FILE_TOOLS


class AgentProxy(Proxy):
    def __init__(
        self, model: Model, *, api: ModelApi, slug: str, effort: str | None, scenario: Scenario
    ) -> None:
        super().__init__(
            model,
            slug=slug,
            effort=effort,
            toolbox=Toolbox(frozenset()),
            budget=scenario.budget,
            outdated=lambda request: False,
        )
        self._api = api
        self._groups = scenario.tool_groups
        # The tools' outputs as the model got them. Codex's are read from its rollouts.
        self.heard: set[str] = set()

    def _prepare(self, request: ModelRequest) -> ModelRequest:
        assert isinstance(request, OtherRequest)
        # An agent picks a small model of its own for titles and the like.
        if not request.tools:
            return request
        self.heard.update(request.tool_outputs)
        request = request.for_model(self._slug)
        request.keep_tools(lambda tool: is_given(tool, self._groups))
        return request

    def _take(self, call: ModelCall, event: Json) -> None:
        call.answered = True
        usage = self._api.read_usage(event, call.usage or Usage())
        is_final = self._api.is_final(event)
        if usage.total_tokens or is_final:
            call.usage = usage
        if is_final:
            call.completed = True
            self._check_tokens()


class AgentPlayer:
    """A stand-in model that plays a scenario's script. `explain_unfit` has passed it."""

    def __init__(self, script: Script, workspace: Path) -> None:
        self._steps = deque(script.steps)
        self._values = {"workspace": str(workspace)}

    async def __call__(self, request: ModelRequest) -> AsyncGenerator[Json]:
        assert isinstance(request, OtherRequest)
        answer = SIDE_ANSWER
        if request.tools:
            step = self._steps.popleft() if self._steps else Step(say="The script has no more steps.")
            if step.stall:
                await asyncio.Event().wait()
            answer = self._answer(step, request)
        events = list(request.translate(answer(request)))
        for event in events if request.streams else [request.gather(events)]:
            yield event

    def _answer(self, step: Step, request: OtherRequest) -> steps.Step:
        if step.claim:
            return steps.say(json.dumps({"status": step.claim, "answer": step.answer}))
        if step.call:
            names = {found["name"]: found[0] for found in map(_WORLD_TOOL.fullmatch, request.tools) if found}
            return steps.call(names.get(step.call, step.call), step.arguments)
        if step.shell is not None:
            return steps.shell(fill(step.shell, self._values))
        return steps.say(fill(step.say or "", self._values))
