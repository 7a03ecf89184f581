"""Times how long sessions of 100,000 events take to open in Chromium, beside an empty one."""

import shutil
import statistics
import tempfile
from itertools import chain
from pathlib import Path

from server.console.browsing import DESKTOP, chromium, signed_in
from server.console.seeding import message, seed, turn

from turnkeeper.testing import Rig, ScriptedModel

RUNS = 5
# Resolves once the session's first view has been painted, to the milliseconds since navigation began.
PAINTED = """async () => {
    while (!document.querySelector(".leaf")) await new Promise(requestAnimationFrame);
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    return performance.now();
}"""


def tools(count):
    command = {"kind": "command", "command": "make", "exit_code": 0, "output": "a line of output\n" * 30}
    change = {"path": "a.py", "kind": "add", "moved_to": None, "diff": "def f(x): return x + 1\n" * 40}
    patch = {"kind": "file_change", "changes": [change]}
    for number in range(count):
        data = {"item_id": str(number), "title": "make", **(command if number % 3 else patch)}
        yield from (("tool.started", data), ("tool.completed", data))


def main():
    histories = {
        "empty": [],
        "5,000 turns": chain(*(turn(f"t{number}", *message("m", ["word "] * 16)) for number in range(5000))),
        "one message": turn("t", *message("m", ["word "] * 100_000)),
        "50,000 tools": turn("t", *tools(50_000)),
    }
    with (
        tempfile.TemporaryDirectory() as root,
        ScriptedModel() as model,
        Rig(Path(root), model.url) as rig,
        chromium(shutil.which("chromium")) as browser,
    ):
        seed(rig, histories)
        client = rig.client
        page = signed_in(browser.new_context(viewport=DESKTOP), client)
        for name in histories:
            times = []
            for _ in range(RUNS):
                page.goto(f"{client.endpoint.url}/sessions/{name}", wait_until="commit")
                times.append(page.evaluate(PAINTED))
            print(f"{name:14} first {times[0]:5.0f} ms   median {statistics.median(times):5.0f} ms")


if __name__ == "__main__":
    main()
