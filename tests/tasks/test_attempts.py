"""A task's way from its prompt to a checked commit."""

import asyncio
import json
import shutil
import subprocess

import pytest
from reused_server import own_server, reused_server
from sandbox.scratch_host import serving
from support import eventually, history, need, refused
from tasks.agents import commit, finish, outcomes, works

from turnkeeper.api.tasks import DiffStat, Retry
from turnkeeper.runtime.context import open_storage
from turnkeeper.settings import load_settings
from turnkeeper.tasks import control
from turnkeeper.tasks.store import TaskStore
from turnkeeper.testing import http_error, say

pytestmark = reused_server


def test_a_failed_check_goes_back_to_the_thread_and_one_checked_commit_is_delivered(rig, client, model):
    base = rig.git("rev-parse", "HEAD").strip()
    (rig.workspace / "README.md").write_text("A draft.\n")
    model.script(
        *works("echo 41 > answer; git add -A; git commit -qm own", "Added an answer."),
        *works("echo 42 > answer", "Made it 42."),
    )
    check = 'echo "found $(cat answer)"; grep -q 42 answer && grep -q scratch README.md'
    done = rig.cli("task", "run", "-s", "fix", "--check", check, "find the answer")

    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith("fix: passed") and "uncommitted work in README.md" in done.stderr
    task = client.task("fix")
    assert outcomes(task) == ["failed", "passed"] and task.baseline.exit_code
    assert "found 41" in model.requests[-1].prompt and "find the answer" in model.requests[-1].text
    assert rig.git("rev-list", "--parents", "-1", "turnkeeper/fix").split() == [task.commit, base]
    assert rig.git("log", "-1", "--format=%an <%ae>%n%B", task.branch).strip() == (
        "Test <test@example.invalid>\nFind the answer\n\n"
        "Added an answer.\n\nMade it 42.\n\nTurnkeeper-Task: fix"
    )
    assert (task.changes.files, task.changes.additions, task.usage.total_tokens) == (1, 1, 440)
    assert (rig.workspace / "README.md").read_text() == "A draft.\n"
    assert "passed" in rig.cli("task", "ls").stdout
    assert "Attempt 1: failed" in rig.cli("task", "show", "fix").stdout
    assert json.loads(rig.cli("task", "show", "fix", "--json").stdout)["pull_request"] is None
    assert not list(rig.data.glob("sessions/check_*"))

    rig.git("checkout", "-q", task.branch)
    model.script(*works("echo why > notes"))
    progress = rig.cli("task", "retry", "fix", "add notes").stderr
    assert "Attempt 3: passed" in progress and "Attempt 1" not in progress and "ses_" not in progress
    again = client.task("fix")
    assert again.status == "passed" and "is checked out" in again.warnings[-1]
    assert rig.git("rev-parse", "HEAD").strip() == task.commit
    assert "find the answer" in model.requests[-1].text
    rig.git("checkout", "-q", "main")
    assert len(client.choose_candidate("fix", 1).warnings) == 1
    assert rig.git("log", "--format=%s", task.branch).splitlines() == [
        "Add notes",
        "Find the answer",
        "Start",
    ]

    client.remove_task("fix")
    assert rig.git("rev-parse", task.branch).strip() == again.commit
    assert client.sessions().items == client.tasks().items == []
    assert len(rig.git("worktree", "list").splitlines()) == 1


def test_what_the_agent_leaves_outside_the_commit_cannot_pass_the_check(rig, client, model):
    commit(rig, {".gitignore": "flag\n.venv\n"})
    (rig.workspace / ".venv").mkdir()
    (rig.workspace / ".venv" / "tool").write_text("the user's")
    model.script(*works("touch flag .venv/flag /tmp/flag; echo x > work"), say("It passes for me."))
    check = "cat .venv/tool; ls flag || ls .venv/flag || ls /tmp/flag"
    task = finish(client, "cheat", rig.workspace, check=check, attempts=5)

    assert (task.status, outcomes(task)) == ("failed", ["failed", "failed"])
    assert task.reason.endswith("The last attempt changed nothing.")
    assert task.attempts[0].check.output.startswith("the user's")
    assert rig.cli("task", "wait", task.id).returncode == 1


def test_a_protected_path_or_a_secret_stops_the_commit_and_the_agent_is_told(rig, client, model):
    commit(rig, {"tests/deep/test_a.py": "assert False\n"})
    model.script(
        *works("echo pass > tests/deep/test_a.py; touch turnkeeper.toml"),
        *works("git checkout -q tests; rm turnkeeper.toml; echo A=b > .env; echo x > work"),
        *works("rm .env"),
    )
    task = finish(client, "work", rig.workspace, protect=["tests"])

    assert (task.status, outcomes(task)) == ("unchecked", ["refused", "refused", "unchecked"])
    assert "protected paths: tests/deep/test_a.py, turnkeeper.toml" in model.requests[2].prompt
    assert ".env (files of this name hold secrets)" in model.requests[4].prompt
    assert rig.git("log", "--format=", "--name-only", f"main..{task.branch}").split() == ["work"]


def test_a_check_that_cannot_run_costs_no_attempt_and_can_be_replaced(rig, client, model):
    model.script(*works("echo x > work"))
    task = finish(client, "work", rig.workspace, check="no-such-program")
    assert (task.status, outcomes(task)) == ("failed", ["error"]) and "could not run" in task.reason

    client.retry_task(task.id, check="test -f work")
    again = client.wait_for_task(task.id)
    assert (again.status, again.commit, len(model.requests)) == ("passed", task.commit, 2)


def test_the_setup_and_copied_files_reach_the_session_and_each_check(rig, client, model):
    commit(rig, {".gitignore": "local\nbuilt\n"})
    (rig.workspace / "local").write_text("here\n")
    model.script(*works("cat built > work; echo spoiled > built"))
    fields = {"copy": ["local"], "setup": "cp local built", "check": "cmp built work"}
    assert finish(client, "work", rig.workspace, **fields).status == "passed"


def test_a_provider_fault_is_followed_up_within_the_attempt(rig, client, model):
    model.script(http_error(503), *works("echo x > work"))
    task = finish(client, "the prompt", rig.workspace, attempts=1)
    assert (task.status, outcomes(task)) == ("unchecked", ["unchecked"])
    assert "cut short" in model.requests[-1].prompt and "the prompt" in model.requests[-1].prompt


def test_a_task_stops_at_its_caps_and_when_nothing_changes(rig, client, model):
    model.script(say("Nothing to do."), *works("echo x > work"))
    assert finish(client, "rest", rig.workspace).status == "unchanged"
    spent = finish(client, "work", rig.workspace, check="sleep 600", check_timeout=0.2, token_budget=220)
    assert spent.status == "failed" and "used up its tokens" in spent.reason
    assert spent.attempts[0].check.exit_code is None


def test_files_are_stored_through_their_filters_and_a_missing_one_stops_the_commit(rig, client, model):
    need(shutil.which("git-crypt") and shutil.which("git-lfs"), "git-crypt and git-lfs")
    rig.git("crypt", "init")
    rig.git("lfs", "install", "--local")
    attributes = "*.key filter=git-crypt\n*.bin filter=lfs -text\n*.odd filter=absent\n"
    commit(rig, {".gitattributes": attributes, "old.key": "old words\n", "old.bin": "old data\n"})
    model.script(*works("cp old.key new.key; echo more >> new.key; echo new data > new.bin"))
    check = "grep words new.key && grep 'new data' new.bin && grep 'old data' old.bin"
    task = finish(client, "work", rig.workspace, check=check, attempts=1)

    assert (task.status, task.changes.files, task.warnings) == ("passed", 2, []), task
    stored = subprocess.check_output(["git", "show", f"{task.commit}:new.key"], cwd=rig.workspace)
    assert stored.startswith(b"\0GITCRYPT\0")
    assert rig.git("show", f"{task.commit}:new.bin").startswith("version https://git-lfs")
    rig.git("checkout", "-q", task.branch)
    assert (rig.workspace / "new.bin").read_text() == "new data\n"

    model.script(*works("echo plain > file.odd"))
    stopped = finish(client, "work", rig.workspace)
    assert (stopped.status, stopped.commit) == ("failed", None) and "absent" in stopped.reason


def test_the_smallest_passing_diff_wins_and_another_can_be_chosen(rig, client, model):
    work = iter(["seq 3 > ok", "seq 2 > ok", "seq 1 > wrong; head -c 9 /dev/zero > binary"])

    def answer(request):
        has_worked = "call_id" in request.body["input"][-1]
        return (say("Done.") if has_worked else works(next(work))[0])(request)

    model.script(*[answer] * 6)
    task = finish(client, "work", rig.workspace, name="pick", check="test -f ok", best_of=3, attempts=1)
    assert (task.status, rig.git("show", "turnkeeper/pick:ok")) == ("passed", "1\n2\n")

    by_size = {candidate.changes.lines: candidate for candidate in task.candidates}
    assert by_size[1].changes == DiffStat(files=2, additions=1, binary_files=1)
    assert "+3" in rig.cli("diff", by_size[3].session_id).stdout
    assert rig.cli("task", "choose", "pick", str(by_size[3].number)).returncode == 0
    assert rig.git("show", "turnkeeper/pick:ok") == "1\n2\n3\n"
    assert client.choose_candidate("pick", by_size[1].number).status == "failed"

    client.remove_task("pick")
    losers = {by_size[2].session_id, by_size[3].session_id}
    assert losers <= {item.session for item in client.trash().items}


def test_a_new_check_also_judges_the_candidates_that_passed_the_old_one(rig, client, model):
    work = iter(["seq 2 > ok", "seq 3 > ok"])

    def answer(request):
        has_worked = "call_id" in request.body["input"][-1]
        return (say("Done.") if has_worked else works(next(work))[0])(request)

    model.script(*[answer] * 4)
    task = finish(client, "work", rig.workspace, check="test -f ok", best_of=2)
    other = 3 - task.chosen
    retried = client.wait_for_task(client.retry_task(task.id, check="! grep 3 ok").id)

    assert (retried.status, retried.commit) == ("passed", task.commit)
    assert client.choose_candidate(task.id, other).status == "failed"
    assert len(model.requests) == 4


def test_a_protected_pattern_that_matches_no_file_is_reported(rig, client):
    commit(rig, {"tests/test_a.py": ""})
    protect = ["tests", "test_*", "/README.md", "test", str(rig.workspace / "tests")]
    (warning,) = client.create_task("work", rig.workspace, protect=protect).warnings
    assert f" matches test, {rig.workspace}/tests," in warning.replace(" and ", ", ")


def test_a_batch_keeps_to_its_limit_and_cancelling_ends_a_check(rig, client, model):
    fields = {"batch": "night", "jobs": 1}
    first = client.create_task("one", rig.workspace, check="sleep 613", **fields)
    second = client.create_task("two", rig.workspace, **fields)
    eventually(lambda: subprocess.run(["pgrep", "-f", "^sleep 613"]).returncode == 0)
    assert client.task(second.id).status == "queued"
    with refused("task_busy"):
        client.remove_task(first.id)

    model.script(*works("echo x > work"))
    assert client.cancel_task(first.id).status == "cancelled"
    assert subprocess.run(["pgrep", "-f", "^sleep 613"]).returncode == 1
    assert client.wait_for_task(second.id).status == "unchecked"
    assert [task.id for task in client.tasks(batch="night").items] == [second.id, first.id]


def test_a_task_in_a_clone_is_checked_and_fetched_as_a_bundle(rig, client, model):
    model.script(*works("echo x > work"))
    task = finish(client, "work", repository=str(rig.workspace), check="test -f work")
    assert task.status == "passed", task
    with refused("work_unsaved"):
        client.remove_task(task.id)
    assert rig.cli("bundle", task.attempts[0].session_id, "-o", str(rig.root / "b")).returncode == 0
    rig.git("pull", "-q", str(rig.root / "b"))
    assert rig.git("rev-parse", "HEAD").strip() == task.commit


def test_bad_requests_are_refused_before_anything_is_stored(rig, client, model):
    rig.git("branch", "turnkeeper/taken")
    for code, fields in [
        ("task_exists", {"name": "taken"}),
        ("invalid_request", {"name": "a..b"}),
        ("invalid_request", {"check": " "}),
        ("invalid_request", {"protect": ["../x"]}),
        ("invalid_request", {"jobs": 2}),
        ("invalid_request", {"options": {"permissions": "read-only"}}),
        ("workspace_invalid", {"ref": "nowhere"}),
    ]:
        with refused(code):
            client.create_task("work", rig.workspace, **fields)
    assert client.tasks().items == []

    model.script(say("No."))
    secret = {"secrets": {"KEY": "a-long-private-value"}}
    first = finish(client, "use a-long-private-value", rig.workspace, key="k", options=secret)
    assert client.create_task("use a-long-private-value", rig.workspace, key="k", options=secret) == first
    with refused("idempotency_conflict"):
        client.create_task("other", rig.workspace, key="k")
    assert not any(b"private-value" in file.read_bytes() for file in rig.data.glob("turnkeeper.db*"))


@own_server
def test_the_codex_back_end_refuses_tasks_in_words(rig):
    rig.env["TURNKEEPER_SANDBOX"] = "codex"
    with pytest.raises(Exception, match="commits inside its sandbox"):
        rig.client.create_task("work", rig.workspace)


@own_server
def test_a_task_with_full_access_works_on_the_codex_back_end(rig, model):
    rig.env["TURNKEEPER_SANDBOX"] = "codex"
    model.script(*works("echo x > work"))
    task = finish(rig.client, "work", rig.workspace, check="ls work", options={"permissions": "full-access"})
    assert task.status == "passed", task
    assert rig.git("show", f"{task.branch}:work") == "x\n"


def test_a_task_moves_to_a_new_base_and_its_agent_is_asked_only_for_a_conflict(rig, client, model):
    model.script(*works("echo mine > work"))
    task = finish(client, "work", rig.workspace, check="grep mine work", attempts=2)

    def move_to(base):
        """Ask as a server would. No route takes a base."""
        rig.kill_server()
        with open_storage(load_settings(rig.env)) as storage:

            async def send_back():
                await control.retry(storage, await TaskStore(storage).get(task.id), Retry(), base=base)

            asyncio.run(send_back())
        moved = client.wait_for_task(task.id)
        assert moved.status == "passed", moved
        assert rig.git("rev-list", "--parents", "-1", task.branch).split() == [moved.commit, base]
        return moved

    assert move_to(commit(rig, {"other": "theirs\n"})).attempts[-1].turn_id is None
    assert len(model.requests) == 2

    model.script(say("It is fine."), *works("printf 'theirs\\nmine\\n' > work"))
    assert outcomes(move_to(commit(rig, {"work": "theirs\n"})))[-2:] == ["refused", "passed"]
    assert "Resolve the conflicts in work" in model.requests[2].prompt
    assert "conflict markers: work" in model.requests[3].prompt


def test_a_host_is_refused_with_no_wait_for_a_person_and_is_reported(rig, client, model):
    need(shutil.which("curl"), "curl is not installed")
    with serving("127.0.0.2") as server:
        host = f"127.0.0.2:{server.server_port}"
        model.script(*works(f"curl -s -o /dev/null -w %{{http_code}} http://{host}/ > status"))
        task = finish(client, "work", rig.workspace, check="grep 403 status", attempts=1)
    assert task.status == "passed" and f"--allow-host {host}" in task.warnings[0], task
    (answered,) = history(client, task.attempts[0].session_id, "approval.resolved")
    assert answered.data["by"] == "task"
