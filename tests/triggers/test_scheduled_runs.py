"""Schedules on a real server."""

import json
import os
import sqlite3
import time
from contextlib import closing
from datetime import datetime

import pytest
from server.tokens.clients import client_with
from support import eventually, refused
from tasks.agents import commit, works

from turnkeeper.client.local import LocalServer
from turnkeeper.testing import Gate, Rig, say

pytestmark = pytest.mark.xdist_group("schedules")

EACH_SECOND = "* * * * * *"
EACH_YEAR = "@yearly"


def add(rig, name, cron, task=None, **fields):
    task = {"input": "Tidy up", "workspace": rig.workspace, **(task or {})}
    return rig.client.create_trigger(name, task, cron=cron, **fields)


def list_statuses(client, name):
    return [run.status for run in reversed(client.trigger_runs(name).items)]


def wait_for_pause(client, name):
    eventually(lambda: client.trigger(name).status == "paused")
    return client.trigger(name)


def execute(rig, statement):
    with closing(sqlite3.connect(rig.data / "turnkeeper.db", timeout=30)) as database, database:
        database.execute(statement)


def move_back(rig, years):
    due_at = f"due_at - {years} * 366 * 86400"
    record = f"CAST(json_set(CAST(record AS TEXT), '$.due_at', {due_at}) AS BLOB)"
    execute(rig, f"UPDATE triggers SET due_at = {due_at}, record = {record}")


def test_the_commands_add_run_show_and_remove_a_schedule(rig, client, model):
    def cli(*arguments):
        done = rig.cli("trigger", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(rig.env, "TZ", "Asia/Tokyo")
        patch.setitem(rig.env, "DEPLOY_KEY", "a-private-value")
        patch.setitem(rig.env, "GH_TOKEN", "not-for-this-task")
        flags = ("--cron", "0 3 1 1 *", "--check", "test -f work", "--secret", "DEPLOY_KEY")
        assert "-01-01 03:00 JST" in cli("add", "nightly", *flags, "Use a-private-value")
    (sealed,) = rig.data.glob("sessions/trigger_*/vault/task")
    assert "Asia/Tokyo" in sealed.read_text() and "not-for-this-task" not in sealed.read_text()

    # The run starts from the branch that was checked out, as it is now.
    newest = commit(rig, {"later": "x"})
    rig.git("checkout", "-qb", "elsewhere", "HEAD~")
    model.script(*works("echo $DEPLOY_KEY | wc -c > work"))
    task = client.wait_for_task(json.loads(cli("run", "nightly", "--json"))["id"])
    rig.git("checkout", "-q", "main")
    assert (task.status, task.base, task.trigger) == ("passed", newest, "nightly")
    assert rig.git("show", f"{task.branch}:work").strip() == "16"

    shown = cli("show", "nightly", "--json")
    assert "a-private-value" not in shown
    assert json.loads(shown)["used_tokens"] == task.usage.total_tokens > 0
    assert task.name in cli("show", "nightly")
    assert "paused" in cli("pause", "nightly")
    assert "A person paused it." in cli("ls")
    assert "active" in cli("resume", "nightly")
    cli("rm", "nightly")
    assert client.task(task.id).status == "passed"
    assert not list(rig.data.glob("sessions/trigger_*"))


def test_a_wrong_trigger_is_refused_when_it_is_added(rig, client):
    first = add(rig, "once", EACH_YEAR, key="k")
    assert add(rig, "once", EACH_YEAR, key="k") == first
    with refused("trigger_exists"):
        add(rig, "once", EACH_YEAR)
    with refused("workspace_invalid"):
        add(rig, "bad", EACH_YEAR, {"ref": "no-such-branch"})
    for cron, task in ((None, {}), ("soon", {}), (EACH_YEAR, {"name": "mine"})):
        with refused("invalid_request"):
            add(rig, "bad", cron, task)
    assert client.triggers().items == [first]
    (kept,) = rig.data.glob("sessions/trigger_*")

    (leftover := kept.with_name("trigger_0")).mkdir()
    for folder in (kept, leftover):
        os.utime(folder, (0, 0))
    client.gc()
    assert list(rig.data.glob("sessions/trigger_*")) == [kept]


def test_times_are_skipped_during_a_run_and_the_budget_outlasts_removed_tasks(rig, client, model):
    gate = Gate()
    model.script(say("Nothing", gate, " to do."), say("Nothing to do."))
    add(rig, "busy", EACH_SECOND, budget=220)
    eventually(lambda: list_statuses(client, "busy") == ["running", "skipped"])
    with refused("task_busy"):
        client.run_trigger("busy")
    gate.open()

    assert wait_for_pause(client, "busy").reason == "Its budget of 220 tokens is spent."
    tasks = client.tasks(batch="busy").items
    assert len(tasks) == len(model.requests) == 2
    client.remove_task(client.wait_for_task(tasks[0].id).id)
    assert client.trigger("busy").used_tokens == 220
    with refused("token_budget_exceeded"):
        client.run_trigger("busy")


def test_a_run_gets_only_what_is_left_of_the_budget_which_a_period_or_a_person_renews(rig, client, model):
    model.script(*works("echo x > work")[:1], say("Too late.", Gate()))
    add(rig, "small", EACH_YEAR, budget=50, period="day")
    task = client.run_trigger("small", key="now")
    assert "token_budget_exceeded" in client.wait_for_task(task.id).reason
    assert client.run_trigger("small", key="now").id == task.id
    assert client.trigger("small").reason == "Its budget of 50 tokens for this day is spent."

    renewed = "CAST(json_set(CAST(record AS TEXT), '$.renewed_at', 0) AS BLOB)"
    execute(rig, f"UPDATE triggers SET record = {renewed}")
    execute(rig, "UPDATE trigger_runs SET granted_at = granted_at - 86400")
    assert (client.trigger("small").status, client.trigger("small").used_tokens) == ("active", 0)
    execute(rig, "UPDATE trigger_runs SET granted_at = granted_at + 86400")
    assert client.trigger("small").status == "paused"
    resumed = client.resume_trigger("small", budget=70)
    assert (resumed.status, resumed.used_tokens, resumed.budget) == ("active", 0, 70)


def test_failures_in_a_row_pause_it_until_it_is_resumed(rig, client, model):
    model.script(say("I give up."))
    rig.git("branch", "doomed")
    add(rig, "failing", EACH_SECOND, {"check": "false", "ref": "doomed"}, max_failures=2)
    eventually(lambda: client.trigger("failing").last_run)
    rig.git("branch", "-D", "doomed")

    paused = wait_for_pause(client, "failing")
    assert (paused.reason, paused.next_run_at) == ("2 runs failed in a row.", None)
    assert "has no commit 'doomed'" in paused.last_run.reason
    assert client.resume_trigger("failing").failures == 0
    wait_for_pause(client, "failing")
    statuses = [status for status in list_statuses(client, "failing") if status != "skipped"]
    assert statuses == ["unchanged", "error", "error", "error"]


def test_missed_times_give_one_run_even_if_the_server_dies_while_it_starts_that(rig, client, model):
    model.script(say("Nothing to do."))
    due = add(rig, "missed", EACH_YEAR).next_run_at
    rig.kill_server()
    move_back(rig, years=4)
    execute(rig, "CREATE TRIGGER refuse BEFORE UPDATE ON triggers BEGIN SELECT RAISE(ABORT, 'not yet'); END")
    client.triggers()
    eventually(lambda: "not yet" in (rig.data / "server.log").read_text())
    assert client.tasks(batch="missed").items == []
    rig.kill_server()
    execute(rig, "DROP TRIGGER refuse")

    (task,) = eventually(lambda: client.tasks(batch="missed").items)
    client.wait_for_task(task.id)
    assert list_statuses(client, "missed") == ["unchanged"]
    assert client.trigger("missed").next_run_at == due


def test_a_repository_that_cannot_be_reached_is_tried_again_before_the_next_time(rig, client):
    remote = rig.repository("remote")
    add(rig, "offline", EACH_YEAR, {"workspace": None, "repository": str(remote)})
    remote.rename(remote.with_name("gone"))
    move_back(rig, years=1)
    client.resume_trigger("offline")

    assert "repository_unreachable" in eventually(lambda: client.trigger("offline").reason)
    waiting = client.trigger("offline")
    assert (waiting.status, waiting.last_run) == ("active", None)
    assert datetime.fromisoformat(waiting.next_run_at).timestamp() < time.time() + 60


def test_a_member_has_its_own_triggers_which_run_with_the_rights_that_it_has_then(rig, client, model):
    url = str(rig.workspace)
    alice = client_with(rig, client.create_token("alice", repositories=[url]).token)
    add(rig, "private", EACH_YEAR)
    with refused("trigger_not_found"):
        alice.run_trigger("private")
    for task in ({"workspace": url}, {"repository": url, "setup": "true"}):
        with refused("forbidden"):
            alice.create_trigger("mine", {"input": "Tidy up", **task}, cron=EACH_YEAR)

    model.script(say("Nothing to do."))
    mine = alice.create_trigger("mine", {"input": "Tidy up", "repository": url}, cron=EACH_YEAR)
    assert alice.triggers().items == [mine]
    task = alice.wait_for_task(client.run_trigger("mine").id)
    assert (task.owner, client.session(task.attempts[0].session_id).confined) == ("alice", True)

    client.update_token("alice", repositories=[])
    with refused("forbidden"):
        client.run_trigger("mine")
    client.update_token("alice", repositories=[url])
    client.revoke_token("alice")
    with refused("forbidden"):
        client.run_trigger("mine")


def test_a_background_server_stays_while_a_trigger_exists(tmp_path, model):
    with Rig(tmp_path, model.url) as rig:
        rig.env["TURNKEEPER_LEAVE_AFTER"] = "0.5"
        model.script(say("Nothing to do."))
        add(rig, "first", EACH_YEAR)
        # The only sign of a server that has stayed is a run that nobody asked for.
        add(rig, "later", f"{(datetime.now().second + 3) % 60} * * * * *")
        eventually(lambda: model.requests, timeout=90)
        rig.cli("trigger", "rm", "first", "later")
        eventually(lambda: LocalServer(rig.env).incarnation() is None)
