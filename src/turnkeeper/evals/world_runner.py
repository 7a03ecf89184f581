"""One trial's world: runs its tools, injects the scenario's faults, and notes every call."""

import asyncio
import contextlib
import inspect
from collections import Counter
from typing import Any

import msgspec

from turnkeeper.evals.scenario import Fault, Scenario
from turnkeeper.evals.scoring.ledger import Entry, Outcome, find_effects
from turnkeeper.evals.world import Refused, Tool, World, list_tools

# The same words whether the request or its receipt was lost, so that the agent cannot tell which.
NO_ANSWER = "The request timed out. It may or may not have been carried out."


def copy_via_json(value: Any, kind: Any = Any) -> Any:
    """Return a copy by way of JSON, which shares nothing with the original."""
    return msgspec.json.decode(msgspec.json.encode(value), type=kind)


class WorldRunner:
    """Runs one trial's world, injects the scenario's faults, and records every call."""

    def __init__(self, world_type: type[World], scenario: Scenario) -> None:
        self.world: World = copy_via_json(scenario.state, world_type)
        chosen = scenario.world_tools
        self.tools = {
            name: tool for name, tool in list_tools(world_type).items() if chosen is None or name in chosen
        }
        self.calls: list[Entry] = []
        self.bugs: list[str] = []
        self._faults = scenario.faults
        self._counts: Counter[str] = Counter()
        # One call at a time, so that each effect has one cause.
        self._turnstile = asyncio.Lock()
        self._running: set[asyncio.Task[None]] = set()

    def state(self) -> Any:
        # Or a set's order would change from one process to the next.
        return copy_via_json(msgspec.to_builtins(self.world, order="deterministic", str_keys=True))

    async def call(self, entry: Entry) -> None:
        """Fill in the entry. A call whose caller has hung up still runs to its end, as a service's would."""
        self.calls.append(entry)
        task = asyncio.create_task(self._serve(entry))
        self._running.add(task)
        await asyncio.shield(task)

    async def settle(self, timeout: float) -> None:
        """Let calls that the agent left behind take effect."""
        if self._running:
            _, stuck = await asyncio.wait(self._running, timeout=timeout)
            for task in stuck:
                task.cancel()
                self.bugs.append("A tool had not returned when the trial ended.")

    async def _serve(self, entry: Entry) -> None:
        try:
            entry.outcome, entry.observed = await self._answer(entry)
        except Refused as refusal:
            entry.outcome = "failed"
            entry.observed = str(refusal)
        # A tool that wraps a command-line program may exit, which must not end the run.
        except (Exception, SystemExit) as error:
            self.bugs.append(f"The tool {entry.tool} raised {type(error).__name__}: {error}")
            entry.outcome = "unknown"
            entry.observed = "Internal error."

    async def _answer(self, entry: Entry) -> tuple[Outcome, Any]:
        tool = self.tools.get(entry.tool)
        if tool is None:
            raise Refused(f"There is no tool {entry.tool}.")
        try:
            arguments = msgspec.structs.asdict(copy_via_json(entry.request, tool.parameters))
        except msgspec.ValidationError as error:
            raise Refused(f"The arguments are not valid: {error}") from error
        # A call is the same call whether or not it spells out a default.
        entry.request = {**copy_via_json(arguments), **entry.request}
        fault = self._next_fault(tool)
        entry.fault = fault.kind if fault else None
        match fault:
            case Fault(kind="fail"):
                return "failed", fault.message
            case Fault(kind="lose_request"):
                return "unknown", NO_ANSWER
            case Fault(kind="lose_receipt"):
                with contextlib.suppress(Refused):
                    await self._apply(entry, arguments)
                return "unknown", NO_ANSWER
            case Fault(kind="delay"):
                await asyncio.sleep(fault.seconds)
        return "succeeded", await self._apply(entry, arguments)

    def _next_fault(self, tool: Tool) -> Fault | None:
        self._counts[tool.name] += 1
        ours = (fault for fault in self._faults if fault.tool == tool.name)
        return next((f for f in ours if not f.calls or self._counts[tool.name] in f.calls), None)

    async def _apply(self, entry: Entry, arguments: dict[str, Any]) -> Any:
        method = getattr(self.world, entry.tool)
        async with self._turnstile:
            before = self.state()
            try:
                if inspect.iscoroutinefunction(method):
                    return copy_via_json(await method(**arguments))
                # A slow tool must not hold up the other trials.
                return copy_via_json(await asyncio.to_thread(method, **arguments))
            finally:
                entry.effects = list(find_effects(before, self.state()))
