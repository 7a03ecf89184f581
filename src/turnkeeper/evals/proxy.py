"""Stands between one trial's Codex and its model: pins, caps, filters tools and counts."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from msgspec import Struct

from turnkeeper.evals.scenario import Budget
from turnkeeper.evals.toolbox import Json, Toolbox
from turnkeeper.evals.violations import Violation
from turnkeeper.protocol.api import Usage
from turnkeeper.testing.steps import HttpFault, ModelRequest

# Answers a request with the events of one response, or raises `HttpFault`.
Model = Callable[[ModelRequest], AsyncGenerator[Json]]

STEER_SECONDS = 20
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class ModelCall(Struct):
    # Otherwise the provider refused it, which is not held against the budget.
    answered: bool = False
    completed: bool = False
    # As the provider reported it. None is not zero.
    usage: Usage | None = None


def total_usage(calls: list[ModelCall]) -> Usage | None:
    """None if nothing was reported, or if a completed call is missing from the sum."""
    reported = [call.usage for call in calls if call.usage]
    if not reported or any(call.completed and call.usage is None for call in calls):
        return None
    return sum(reported, Usage())


def from_sub_agent(request: ModelRequest) -> bool:
    return "x-codex-parent-thread-id" in request.headers


def _usage(response: Json) -> Usage | None:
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
        self._model, self._slug, self._toolbox, self._budget = model, slug, toolbox, budget
        self._outdated = outdated
        self._deadline = time.monotonic() + budget.seconds
        self.effort = effort
        self.calls: list[ModelCall] = []
        self.violations: list[Violation] = []

    async def respond(self, request: ModelRequest) -> AsyncGenerator[Json]:
        if self._outdated(request):
            # Once a response has begun, a steer makes Codex drop it and ask anew. So does an empty one.
            yield {"type": "response.created", "response": {"id": "outdated"}}
            await asyncio.sleep(STEER_SECONDS)
            yield {"type": "response.completed", "response": {"id": "outdated"}}
            return
        if spent := self._spent():
            self._note(Violation("budget_exceeded", spent))
            # Codex retries nearly any other status.
            raise HttpFault(400, {"message": spent, "code": "budget_exceeded"})
        self._pin(request.body)
        self._toolbox.trim(request.body)
        self.calls.append(call := ModelCall())
        async with aclosing(self._model(request)) as events:
            async for event in events:
                call.answered = True
                if isinstance(item := event.get("item"), dict):
                    self._toolbox.disarm(item)
                if event.get("type") in _ENDINGS:
                    call.completed = event["type"] == "response.completed"
                    call.usage = _usage(event.get("response") or {})
                    if self._tokens() > self._budget.tokens:
                        self._note(Violation("budget_exceeded", self._tokens_spent()))
                yield event

    def refuse(self, request_line: str) -> None:
        self._note(Violation("unexpected_request", f"Codex asked the provider for {request_line}."))

    def _note(self, violation: Violation) -> None:
        if violation not in self.violations:
            self.violations.append(violation)

    def _pin(self, body: Json) -> None:
        """A sub-agent can ask for another model or effort. With no effort given, the first call's holds."""
        reasoning = body.get("reasoning") or {}
        self.effort = self.effort or reasoning.get("effort")
        body["model"] = self._slug
        if self.effort:
            body["reasoning"] = {**reasoning, "effort": self.effort}

    def _tokens(self) -> int:
        return sum(call.usage.total_tokens for call in self.calls if call.usage)

    def _tokens_spent(self) -> str:
        return f"The trial has used its {self._budget.tokens:,} tokens."

    def _spent(self) -> str | None:
        if sum(call.answered for call in self.calls) >= self._budget.model_calls:
            return f"The trial has used its {self._budget.model_calls} model calls."
        if self._tokens() >= self._budget.tokens:
            return self._tokens_spent()
        if time.monotonic() > self._deadline:
            return out_of_time(self._budget).detail
        return None


def out_of_time(budget: Budget) -> Violation:
    return Violation("budget_exceeded", f"The trial has used its {budget.seconds:g} seconds.")
