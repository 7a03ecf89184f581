"""The instant scripted model, in a process of its own so that it shares no lock with the driver.

The prompt `deltas N` gets N deltas at once. `paced N` gets 50 a second, each holding its own time,
and with `at TIME` it begins then.
`shell COMMAND` runs that command first, and `commands N` runs N short ones, one after another.
"""

import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from turnkeeper.testing import ModelRequest, ScriptedModel, say, shell

PACE = 0.02


def _paced(request: ModelRequest, count: int) -> Iterator[dict[str, Any]]:
    for event in say(*["x"] * count, delay=PACE)(request):
        yield {**event, "delta": f"@{time.time():.6f} "} if "delta" in event else event


def _answer(request: ModelRequest) -> Iterable[dict[str, Any]]:
    match request.prompt.split():
        case ["deltas", count]:
            return say(*(f"word{number % 97} " for number in range(int(count))))(request)
        case ["paced", count, "at", start]:
            time.sleep(max(float(start) - time.time(), 0))
            return _paced(request, int(count))
        case ["paced", count]:
            return _paced(request, int(count))
        case ["shell", *_] if request.body["input"][-1].get("role") == "user":
            return shell(request.prompt.removeprefix("shell "), yield_time_ms=30_000)(request)
        case ["commands", count]:
            history = reversed(request.body["input"])
            ran = [
                item
                for item in takewhile(lambda item: item.get("role") != "user", history)
                if "output" in item
            ]
            assert all("exited with code 0" in str(item["output"]) for item in ran), ran
            if len(ran) < int(count):
                return shell("cat README.md", yield_time_ms=30_000)(request)
    return say("Hello.")(request)


class _Forgetful(ScriptedModel):
    def next_step(self, request: ModelRequest) -> Any:
        return _answer


@contextmanager
def instant_model() -> Iterator[str]:
    """Yields its URL."""
    with subprocess.Popen(
        [sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        assert child.stdout
        yield child.stdout.readline().strip()


if __name__ == "__main__":
    with _Forgetful() as model:
        print(model.url, flush=True)
        sys.stdin.read()
