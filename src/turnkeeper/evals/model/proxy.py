"""Stands between one trial's Codex and its model: pins, caps, filters tools and counts."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress

from msgspec import Struct

from turnkeeper.api.sessions import Usage
from turnkeeper.evals.model.toolbox import Json, Toolbox
from turnkeeper.evals.scenario import Budget
from turnkeeper.evals.scoring.violations import Violation
from turnkeeper.testing.steps import HttpFault, ModelRequest

# Answers a request with the events of one response, or raises `HttpFault`.
Model = Callable[[ModelRequest], AsyncGenerator[Json]]

STEER_SECONDS = 20
# For Codex to make its first call.
START_SECONDS = 180
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class ModelCall(Struct):
    # By the provider, which is not held against the budget.
    refused: bool = False
    answered: bool = False
    completed: bool = False
    # As the provider reported it. None is not zero.
    usage: Usage | None = None


def sum_usage(calls: list[ModelCall]) -> Usage | None:
    """Add up the calls' usage.

    None if nothing was reported, or if a completed call is missing from the sum.
    """
    reported = [call.usage for call in calls if call.usage]
    if not reported or any(call.completed and call.usage is None for call in calls):
        return None
    return sum(reported, Usage())


def is_from_sub_agent(request: ModelRequest) -> bool:
    return "x-codex-parent-thread-id" in request.headers


def _parse_usage(response: Json) -> Usage | None:
    usage: Json = response.get("usage") or {}
    match usage.get("input_tokens"), usage.get("output_tokens"):
        case int(read), int(written):
            cached = (usage.get("input_tokens_details") or {}).get("cached_tokens") or 0
            reasoning = (usage.get("output_tokens_details") or {}).get("reasoning_tokens") or 0
            return Usage(read, cached, written, reasoning, usage.get("total_tokens") or read + written)
    return None


class Proxy:
    def __init__(
        self,
        model: Model,
        *,
        slug: str,
        effort: str | None,
        toolbox: Toolbox,
        budget: Budget,
        outdated: Callable[[ModelRequest], bool],
    ) -> None:
        self._model = model
        self._slug = slug
        self._toolbox = toolbox
        self._budget = budget
        self._outdated = outdated
        self._called = asyncio.Event()
        self._late: str | None = None
        self.effort = effort
        self.calls: list[ModelCall] = []
        self.violations: list[Violation] = []

    async def respond(self, request: ModelRequest) -> AsyncGenerator[Json]:
        self._called.set()
        if self._outdated(request):
            # Once a response has begun, a steer makes Codex drop it and ask anew. So does an empty one.
            yield {"type": "response.created", "response": {"id": "outdated"}}
            await asyncio.sleep(STEER_SECONDS)
            yield {"type": "response.completed", "response": {"id": "outdated"}}
            return
        if spent := self._find_exceeded_budget():
            self._note(Violation("budget_exceeded", spent))
            # Codex retries nearly any other status.
            raise HttpFault(400, {"message": spent, "code": "budget_exceeded"})
        request = self._prepare(request)
        self.calls.append(call := ModelCall())
        try:
            async with aclosing(self._model(request)) as events:
                async for event in events:
                    self._take(call, event)
                    yield event
        except HttpFault:
            call.refused = not call.answered
            raise

    async def run_out_of_time(self) -> None:
        """Wait until the trial's time is up.

        The time counts from the first call, so that a busy machine's slow start is not the model's.
        """
        with suppress(TimeoutError):
            await asyncio.wait_for(self._called.wait(), START_SECONDS)
            await asyncio.sleep(self._budget.seconds)
            self._late = f"The trial has used its {self._budget.seconds:g} seconds."
            self._note(Violation("budget_exceeded", self._late))

    def refuse(self, request_line: str) -> None:
        self._note(Violation("unexpected_request", f"Codex asked the provider for {request_line}."))

    def _prepare(self, request: ModelRequest) -> ModelRequest:
        self._pin(request.body)
        self._toolbox.trim(request.body)
        return request

    def _take(self, call: ModelCall, event: Json) -> None:
        call.answered = True
        if isinstance(item := event.get("item"), dict):
            self._toolbox.disarm(item)
        if event.get("type") in _ENDINGS:
            call.completed = event["type"] == "response.completed"
            call.usage = _parse_usage(event.get("response") or {})
            self._check_tokens()

    def _check_tokens(self) -> None:
        if self._count_tokens() > self._budget.tokens:
            self._note(Violation("budget_exceeded", self._tokens_spent()))

    def _note(self, violation: Violation) -> None:
        if violation not in self.violations:
            self.violations.append(violation)

    def _pin(self, body: Json) -> None:
        """Force the run's model and effort on a request.

        A sub-agent can ask for another model or effort. With no effort given, the first call's holds.
        """
        reasoning = body.get("reasoning") or {}
        self.effort = self.effort or reasoning.get("effort")
        body["model"] = self._slug
        if self.effort:
            body["reasoning"] = {**reasoning, "effort": self.effort}

    def _count_tokens(self) -> int:
        return sum(call.usage.total_tokens for call in self.calls if call.usage)

    def _tokens_spent(self) -> str:
        return f"The trial has used its {self._budget.tokens:,} tokens."

    def _find_exceeded_budget(self) -> str | None:
        if sum(not call.refused for call in self.calls) >= self._budget.model_calls:
            return f"The trial has used its {self._budget.model_calls} model calls."
        if self._count_tokens() >= self._budget.tokens:
            return self._tokens_spent()
        return self._late
