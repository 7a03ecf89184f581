"""What a session's events say of its work. Some may be inherited, so their data is not taken on trust."""

import contextlib
import re
from collections.abc import Iterable

import msgspec
from msgspec import Struct, field

from turnkeeper.api import payloads as p
from turnkeeper.api.events import Event
from turnkeeper.api.handoff import Author, CheckResult
from turnkeeper.formatting import shorten, unwrap_shell

MAX_TEXT = 2000

# Where a command can begin, and what may stand before a test runner there.
_TESTS = re.compile(
    r"""(?:^|[;&|(\n])[ \t]*
    (?:(?:\w+=\S*|timeout[ ]\S+|time|env|npx|bunx|(?:uv|poetry|pdm|hatch|pipenv)[ ]run|(?:bundle|pnpm)[ ]exec
        |(?:ba)?sh|(?:[\w./-]*/)?python[\d.]*(?:[ ]-\w)*)[ ]+){0,8}
    (?:[\w./-]*/)?
    (?:pytest|py\.test|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|bats|[\w-]*tests?\.(?:sh|py)
        |test_\w+\.py|manage\.py[ ]test|node[ ]--test
        |(?:make|just|cargo|go|npm|pnpm|yarn|bun|deno|mvnw?|gradlew?|dotnet|swift|mix|rake|bazel|playwright)
            (?:[ ]+(?:run|-\S+)){0,8}[ ]+(?:tests?|nextest|check|verify))
    (?![\w.=/])""",
    re.VERBOSE,
)


class Step(Struct):
    number: int
    asked: str
    status: str = "queued"
    # The reply, or why there is none.
    outcome: str = ""


class PlanItem(Struct):
    step: str
    status: str


class CommandRun(Struct):
    command: str
    outcome: str


class Arrival(Struct):
    """What an earlier handoff knew, which the session's own turns and checkpoints cannot tell."""

    goal: str | None = None
    authors: dict[str, Author] = {}


def runs_tests(command: str) -> bool:
    return _TESTS.search(command[:MAX_TEXT]) is not None


class SessionSummary(Struct):
    steps: dict[str | None, Step] = {}
    plan: list[PlanItem] = []
    tests: dict[str, CommandRun] = {}
    arrival: Arrival = field(default_factory=Arrival)
    # The turns that could have written files since the session began here.
    writers: set[str | None] = set()
    # False for a fork, which found its parent's work in the folder.
    from_the_start: bool = True

    @property
    def goal(self) -> str | None:
        return self.arrival.goal or next((step.asked for step in self.steps.values() if step.asked), None)

    def read(self, events: Iterable[Event]) -> None:
        for event in events:
            if not event.type.endswith((".delta", ".output")):
                self._take(event)

    def _take(self, event: Event) -> None:
        match payload := event.payload:
            case p.HandoffResumed():
                self.arrival = Arrival(payload.goal, payload.authors)
                self.writers = set()
                self.from_the_start = True
            case p.Notice(code="forked"):
                self.from_the_start = False
            case p.CheckRan():
                outcome = CheckResult(payload.command, payload.exit_code, payload.output_tail).outcome
                self.tests[str(event.seq)] = CommandRun(shorten(payload.command, MAX_TEXT), outcome)
            case p.TurnQueued() if payload.kind != "compact":
                self.steps[event.turn_id] = Step(payload.number, shorten(payload.input or "", MAX_TEXT))
            case p.TurnStarted() if payload.runner.can_write:
                self.writers.add(event.turn_id)
            case p.TurnEnded() if step := self.steps.get(event.turn_id):
                step.status = payload.status
                step.outcome = shorten(
                    payload.error.detail if payload.error else payload.reply or "", MAX_TEXT
                )
            case p.PlanUpdated() if not event.agent:
                with contextlib.suppress(msgspec.ValidationError):
                    plan = msgspec.convert(payload.plan, list[PlanItem])
                    self.plan = [PlanItem(shorten(item.step, MAX_TEXT), item.status) for item in plan]
            case p.ToolCall(kind="command"):
                command = unwrap_shell(payload.command or "", any_shell=True)
                if runs_tests(command):
                    exited = isinstance(payload, p.ToolCompleted) and payload.exit_code is not None
                    outcome = (
                        f"exit code {payload.exit_code}" if exited else "unknown: no exit code was recorded"
                    )
                    self.tests[f"{event.turn_id}/{payload.item_id}"] = CommandRun(
                        shorten(command, MAX_TEXT), outcome
                    )
