"""Makes the pictures in docs/: the real console, server and Codex, with a scripted model."""

import argparse
import itertools
import shutil
import tempfile
from pathlib import Path

from server.console.browsing import DESKTOP, PHONE, chromium, signed_in
from support import ROOT, until

from turnkeeper.testing import (
    Rig,
    ScriptedModel,
    call,
    http_error,
    patch,
    say,
    shell,
    spawn_agent,
    stall,
)

PRICES = '''def total(prices, discount=0):
    """The price of a cart, in cents."""
    return int(sum(prices) * (1 - discount))
'''
CHECK = """from cart import total
got = total([1999, 500], discount=0.1 / 3)
raise SystemExit(0 if got == 2416 else f"FAILED: expected 2416 cents, got {got}")
"""
FIX = '''*** Update File: cart.py
@@
     """The price of a cart, in cents."""
-    return int(sum(prices) * (1 - discount))
+    return round(sum(prices) * (1 - discount))
'''
STEPS = ["Reproduce the failure", "Fix the rounding", "Run the check again"]
REPLY = "`total` **cut off** the fraction of a cent where it should round. The check passes now."


def plan(done):
    statuses = ["completed"] * done + ["in_progress"] + ["pending"] * len(STEPS)
    steps = [{"step": step, "status": status} for step, status in zip(STEPS, statuses, strict=False)]
    return call("update_plan", {"plan": steps})


def stage(rig, model):
    """Sessions in every state. Returns the console's pages, by name."""
    rig.configure_codex(
        tools={"update_plan": {"enabled": True}}, features={"default_mode_request_user_input": True}
    )
    client = rig.client

    def send(name, prompt, *steps):
        client.create_session(rig.repository(name), name)
        model.script(*steps, when=prompt)
        return client.send(name, prompt)

    client.wait(send("billing-export", "Export last month's invoices as CSV", http_error(429)))
    model.script(shell("ls"), say("There is one page, README.md."), when="List the pages")
    review = "## Findings\n\n| Page | Broken links |\n|---|--:|\n| README.md | 0 |\n\n```sh\nmake docs\n```"
    model.fallback = say(review, input_tokens=18_400)
    client.wait(send("docs-review", "Check the docs", spawn_agent("List the pages"), shell("sleep 2")))
    client.sleep("docs-review")
    until(
        client, send("search-index", "Speed up the index", stall("Reading the **indexer** ")), "message.delta"
    )
    client.send("search-index", "Then write down what you measured")
    options = [
        {"label": "PostgreSQL", "description": "Several workers can share it."},
        {"label": "SQLite", "description": "Nothing more to run."},
    ]
    question = {"id": "db", "header": "Store", "question": "Which database?", "options": options}
    asking = send("job-queue", "Add a job queue", call("request_user_input", {"questions": [question]}))
    until(client, asking, "approval.requested")

    shop = rig.repository("shop")
    (shop / "cart.py").write_text(PRICES)
    (shop / "check.py").write_text(CHECK)
    client.create_session(shop, "fix-checkout")
    model.script(
        *(plan(0), shell("python -B check.py"), patch(FIX), shell("python -B check.py"), plan(3)),
        say(REPLY, input_tokens=12_300),
        shell(
            'git commit -am "Round cart totals"',
            sandbox_permissions="require_escalated",
            justification="The sandbox does not let me write to .git.",
        ),
    )
    fixed = client.run("fix-checkout", "Cart totals are sometimes a cent short. Find out why and fix it.")
    until(client, client.send("fix-checkout", "Good. Commit it."), "approval.requested")
    client.create_session(shop, "add-coupons")
    until(client, client.send("add-coupons", "Add coupons to the cart"), "notice", code="waiting")
    names = ("fix-checkout", "docs-review", "job-queue", "search-index", "billing-export")
    return {
        **stage_tasks(rig, model),
        **{name: f"/{name}" for name in ("sessions", "triggers", "usage", "trash", "sign-ins")},
        "inbox": "/",
        "folder": "/sessions/fix-checkout/files/",
        "file": "/sessions/fix-checkout/files/cart.py",
        **{name: f"/sessions/{name}" for name in names},
        "timeline": f"/sessions/fix-checkout/turns/{fixed.id}",
        "health": "/health",
    }


def stage_tasks(rig, model):
    """A task with two candidates, one that failed, a discarded one and a trigger. Returns their pages."""
    client = rig.client
    store = rig.repository("store")
    (store / "cart.py").write_text(PRICES)
    (store / "check.py").write_text(CHECK)
    rig.git("add", ".", cwd=store)
    rig.git("commit", "-qm", "Add the cart", cwd=store)

    def run(name, prompt, *steps, **fields):
        model.script(*steps, when=prompt)
        client.wait_for_task(
            client.create_task(prompt, store, name=name, check="python -B check.py", **fields).id
        )

    notes = "mkdir -p docs/guides; echo 'Totals are rounded to a cent.' > docs/guides/prices.md"
    work = iter([f"{notes}; sed -i s/int/round/ cart.py", "sed -i 's/))$/) + 0.5)/' cart.py"])

    def answer(request):
        has_worked = "call_id" in request.body["input"][-1]
        return (say("Rounded it.", input_tokens=9_100) if has_worked else shell(next(work)))(request)

    run("rounding", "Round cart totals to the nearest cent", *[answer] * 4, best_of=2)
    run("tax", "Add sales tax to the total", shell("echo 'TAX = 0.2' >> cart.py"), say("Done."), attempts=1)
    run("draft", "Sketch a wish list", shell("echo wishes > wishes.py"), say("Done."), attempts=1)
    client.remove_task("draft", force=True)
    client.create_trigger(
        "nightly", {"input": "Update the dependencies", "workspace": store}, cron="0 3 * * *"
    )
    larger = max(client.task("rounding").candidates, key=lambda each: each.changes.lines)
    client.choose_candidate("rounding", larger.number)
    return {
        "tasks": "/tasks",
        "new-task": "/tasks#new-task",
        "task": "/tasks/rounding",
        "failed-task": "/tasks/tax",
        "review": "/tasks/rounding/review",
        "trigger": "/triggers/nightly",
    }


def shoot(context, client, path, file):
    page = signed_in(context, client, path)
    page.wait_for_selector(":is(section, div) > .loaded:empty", state="detached")
    page.screenshot(path=file)
    page.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every-page", type=Path, metavar="FOLDER", help="in both themes, at both widths")
    folder = parser.parse_args().every_page
    with (
        tempfile.TemporaryDirectory() as root,
        ScriptedModel() as model,
        Rig(Path(root), model.url) as rig,
        chromium(shutil.which("chromium")) as browser,
    ):
        pages = stage(rig, model)
        if folder is None:
            context = browser.new_context(viewport={"width": 1000, "height": 1270})
            shoot(context, rig.client, pages["fix-checkout"], ROOT / "docs/console.png")
            context = browser.new_context(viewport={"width": 1000, "height": 720})
            shoot(context, rig.client, pages["inbox"], ROOT / "docs/inbox.png")
            return
        for theme, viewport in itertools.product(("light", "dark"), (DESKTOP, PHONE)):
            context = browser.new_context(viewport=viewport, color_scheme=theme)
            for name, path in pages.items():
                shoot(context, rig.client, path, folder / f"{name}-{theme}-{viewport['width']}.png")


if __name__ == "__main__":
    main()
