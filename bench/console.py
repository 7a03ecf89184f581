"""How long the console takes to open a large diff, beside an empty session."""

import shutil
import sys
from functools import partial
from pathlib import Path

from figures import interleaved, report
from turns import repository_of

from turnkeeper.testing import Rig

FILES, LINES = 200, 20
# Resolves once the page has painted something that matches, to the seconds since navigation began.
_PAINTED = """async (selector) => {
    while (!document.querySelector(selector)) await new Promise(requestAnimationFrame);
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    return performance.now() / 1000;
}"""


def review(rig: Rig, rounds: int) -> None:
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from server.console.browsing import DESKTOP, chromium, signed_in

    client = rig.client
    workspace = repository_of(rig, "reviewed", FILES)
    prompt = f"shell for file in d*/*/*.py; do seq -f 'value += %g' {LINES} >> $file; done"
    client.create_session(workspace, "empty")
    client.run(client.create_session(workspace, "large", worktree=True).id, prompt)
    task = client.wait_for_task(client.create_task(prompt, workspace).id)
    assert len(client.diff("large").files) == task.changes.files == FILES

    with chromium(shutil.which("chromium")) as browser:
        page = signed_in(browser.new_context(viewport=DESKTOP), client)

        def open_page(path: str, selector: str) -> float:
            page.goto(client.endpoint.url + path, wait_until="commit")
            return float(page.evaluate(_PAINTED, selector))

        subjects = {
            "an empty session": partial(open_page, "/sessions/empty", ".leaf"),
            "a session's diff": partial(open_page, "/sessions/large/review", ".file .added"),
            "a task's diff": partial(open_page, f"/tasks/{task.id}/review", ".file .added"),
        }
        samples = interleaved(subjects, rounds)
    empty = {"an empty session": samples.pop("an empty session")}
    for name, seconds in samples.items():
        report(
            f"Opening {name} of {FILES} files, until its tree and first lines show", {name: seconds, **empty}
        )


SECTIONS = [review]
