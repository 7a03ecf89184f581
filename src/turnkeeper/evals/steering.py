"""Times a scenario's steers, so that the model's next call after the chosen tool call has them."""

import asyncio
import json
from collections.abc import Sequence

from turnkeeper.evals.model.proxy import is_from_sub_agent
from turnkeeper.evals.model.toolbox import CALLS
from turnkeeper.evals.scenario import Steer
from turnkeeper.evals.scoring.ledger import Entry
from turnkeeper.evals.scoring.violations import Violation
from turnkeeper.testing.steps import ModelRequest


class Steering:
    """Decides when each of a scenario's steers is due."""

    def __init__(self, steers: Sequence[Steer], world_calls: Sequence[Entry]) -> None:
        self._waiting = list(steers)
        self._world_calls = world_calls
        self._sent: list[Steer] = []
        self._model_calls: set[str] = set()
        # Whoever drives the turns keeps `turn`, and sends what is `due`.
        self.turn = 1
        self.due: asyncio.Queue[Steer] = asyncio.Queue()

    def outdates(self, request: ModelRequest) -> bool:
        """Return whether the request lacks a steer that is due, which is then on its way to Codex."""
        if is_from_sub_agent(request) or not (self._waiting or self._sent):
            return False
        items = request.body["input"]
        self._model_calls |= {item["call_id"] for item in items if item.get("type") in CALLS}
        heard = json.dumps([item for item in items if item.get("role") == "user"])
        self._sent = [steer for steer in self._sent if json.dumps(steer.text) not in heard]
        for steer in [steer for steer in self._waiting if self._is_due(steer)]:
            self._waiting.remove(steer)
            self._sent.append(steer)
            self.due.put_nowait(steer)
        return bool(self._sent)

    def violations(self) -> list[Violation]:
        return [
            Violation("steer_undelivered", f"The model never got the steer {steer.text!r}.")
            for steer in (*self._sent, *self._waiting)
        ]

    def _is_due(self, steer: Steer) -> bool:
        return self.turn >= steer.turn and self._calls(steer.tool) >= steer.after_calls

    def _calls(self, tool: str | None) -> int:
        if tool:
            return sum(entry.tool == tool for entry in self._world_calls)
        # In code mode, one call of the model's can make several of the world's.
        return max(len(self._model_calls), len(self._world_calls))
