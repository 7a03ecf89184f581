"""What a session's events say of its work. Some may be inherited, so their data is not taken on trust."""

import contextlib
import re
from collections.abc import Iterable

import msgspec
from msgspec import Struct, field

from turnkeeper.api.events import Event
from turnkeeper.api.handoff import Author, CheckResult
from turnkeeper.api.sessions import Runner
from turnkeeper.formatting import shorten, unwrap_shell

RESUMED = "handoff.resumed"
CHECKED = "check.ran"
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


class _Error(Struct):
    detail: str


class _Data(Struct):
    number: int = 0
    input: str = ""
    kind: str = ""
    status: str = ""
    reply: str | None = None
    error: _Error | None = None
    runner: Runner | None = None
    item_id: str = ""
    command: str = ""
    exit_code: int | None = None
    plan: list[PlanItem] = []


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
            with contextlib.suppress(msgspec.ValidationError):
                if event.type == RESUMED:
                    self.arrival = msgspec.convert(event.data, Arrival)
                    self.writers = set()
                    self.from_the_start = True
                elif event.type == "notice" and event.data.get("code") == "forked":
                    self.from_the_start = False
                elif event.type == CHECKED:
                    check = msgspec.convert(event.data, CheckResult)
                    self.tests[str(event.seq)] = CommandRun(shorten(check.command, MAX_TEXT), check.outcome)
                elif event.type.startswith(("turn.", "plan.")) or event.data.get("kind") == "command":
                    self._take(event, msgspec.convert(event.data, _Data))

    def _take(self, event: Event, data: _Data) -> None:
        step = self.steps.get(event.turn_id)
        if event.type == "turn.queued" and data.kind != "compact":
            self.steps[event.turn_id] = Step(data.number, shorten(data.input, MAX_TEXT))
        elif event.type == "turn.started" and data.runner and data.runner.can_write:
            self.writers.add(event.turn_id)
        elif event.type == "turn.ended" and step:
            step.status = data.status
            step.outcome = shorten(data.error.detail if data.error else data.reply or "", MAX_TEXT)
        elif event.type == "plan.updated" and "agent" not in event.data:
            self.plan = [PlanItem(shorten(item.step, MAX_TEXT), item.status) for item in data.plan]
        elif event.type in ("tool.started", "tool.completed"):
            command = unwrap_shell(data.command, any_shell=True)
            if runs_tests(command):
                exited = event.type == "tool.completed" and data.exit_code is not None
                outcome = f"exit code {data.exit_code}" if exited else "unknown: no exit code was recorded"
                self.tests[f"{event.turn_id}/{data.item_id}"] = CommandRun(
                    shorten(command, MAX_TEXT), outcome
                )
