"""Tasks outlive their server, and many of them cost nothing."""

import sqlite3
from contextlib import closing

from support import eventually, refused
from tasks.agents import finish, works
from tasks.under_faults import check_commit, check_task, solve, start_task

from turnkeeper.testing import Gate, http_error, say, shell


def query(rig, statement, *values):
    with closing(sqlite3.connect(rig.data / "turnkeeper.db", timeout=30)) as database, database:
        return database.execute(statement, values).fetchall()


def test_a_server_that_dies_before_each_save_doubles_nothing(rig, client, model):
    """Each step is done, its save is refused, and the server is killed. The next does that step again."""
    model.fallback = solve
    client.tasks()
    place = "json_extract(CAST({0}.record AS TEXT), '$.phase', '$.candidates[0].step')"
    query(rig, "CREATE TABLE passes (remaining)")
    query(rig, "INSERT INTO passes VALUES (0)")
    query(
        rig,
        f"""CREATE TRIGGER refuse BEFORE UPDATE ON tasks WHEN {place.format("new")} != {place.format("old")}
        BEGIN
            SELECT RAISE(ABORT, 'not yet') FROM passes WHERE remaining = 0;
            UPDATE passes SET remaining = 0;
        END""",
    )
    task_id = start_task(client, rig.workspace)

    def count_refusals():
        return (rig.data / "server.log").read_text().count("not yet")

    kills = 0
    seen = 0
    while eventually(lambda seen=seen: count_refusals() > seen or client.task(task_id).ended):
        if client.task(task_id).ended:
            break
        rig.kill_server()
        kills += 1
        seen = count_refusals()
        query(rig, "UPDATE passes SET remaining = 1")

    task = check_task(client, task_id)
    check_commit(rig, task, task.branch)
    assert (kills, len(model.requests)) == (10, 4)
    assert len(rig.git("worktree", "list").splitlines()) == 2
    assert len(rig.git("reflog", task.branch).splitlines()) == 1


def test_cancelling_interrupts_the_turn_and_a_retry_goes_on_from_its_files(rig, client, model):
    gate = Gate()
    model.script(works("echo x > work")[0], say("Half", gate), say("Finished."))
    task = client.create_task("the prompt", rig.workspace, check="test -f work")
    eventually(lambda: len(model.requests) == 2)
    cancelled = client.cancel_task(task.id)
    assert (cancelled.status, cancelled.usage.total_tokens) == ("cancelled", 110)

    client.retry_task(task.id, key="again")
    assert client.wait_for_task(task.id).status == "passed"
    assert client.retry_task(task.id, key="again").status == "passed"
    assert len(model.requests) == 3


def test_retention_removes_a_task_and_leaves_its_branch(rig, model):
    rig.env["TURNKEEPER_RETENTION_DAYS"] = "0.000000001"
    client = rig.client
    model.script(*works("echo x > work"))
    task = finish(client, "work", rig.workspace)
    assert {"history", "task"} <= {item.kind for item in client.gc().removed}
    with refused("task_not_found"):
        client.task(task.id)
    assert rig.git("rev-parse", task.branch).strip() == task.commit
    assert not list(rig.data.glob("sessions/*"))


def test_neither_a_start_nor_a_list_reads_old_tasks(rig, client, model):
    """Ten thousand finished tasks have records that cannot be read, so reading one would be an error."""
    model.script(say("No."))
    task = finish(client, "rest", rig.workspace)
    rig.kill_server()
    query(
        rig,
        """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10000)
        INSERT INTO tasks (id, name, status, record, epoch, lease_until)
        SELECT 'task_0' || i, 'old' || i, 'passed', CASE i WHEN 9999 THEN ? ELSE x'00' END, 1, 0 FROM n""",
        *query(rig, "SELECT record FROM tasks")[0],
    )
    assert client.tasks(limit=1).items == [task]
    assert "cannot be driven" not in (rig.data / "server.log").read_text()
    for condition in ("status IN ('queued', 'running', 'waiting')", "owner = 'a'", "batch = 'b'"):
        plan = query(rig, f"EXPLAIN QUERY PLAN SELECT record FROM tasks WHERE {condition} ORDER BY id")
        assert plan[0][-1].startswith("SEARCH"), plan


def test_a_task_stops_when_its_time_is_up(rig, client, model):
    model.fallback = say("Thinking", Gate())
    task = finish(client, "work", rig.workspace, timeout=1)
    assert (task.status, task.reason) == ("failed", "The task has used up its time.")


def test_work_that_is_cut_short_is_committed_and_a_retry_goes_back_to_the_agent(rig, client, model):
    model.script(shell("echo half > work"), http_error(400), *works("echo whole > work"))
    task = finish(client, "the prompt", rig.workspace, check="test -f work")
    assert (task.status, task.attempts[-1].check) == ("failed", None)
    assert task.reason.endswith("Its unfinished work is committed, unchecked.")
    assert rig.git("show", f"{task.branch}:work").strip() == "half"

    again = client.wait_for_task(client.retry_task(task.id).id)
    assert again.status == "passed" and "the prompt" in model.requests[-1].prompt
    assert rig.git("show", f"{task.branch}:work").strip() == "whole"
    assert rig.git("rev-list", "--count", f"HEAD..{task.branch}").strip() == "1"


def test_work_that_is_cut_short_still_may_not_change_a_protected_path(rig, client, model):
    model.script(shell("echo x > work"), say("Thinking", Gate()))
    task = finish(client, "work", rig.workspace, protect=["work"], token_budget=1)
    assert (task.status, task.commit) == ("failed", None)
    assert "It changes protected paths" in task.reason


def test_a_task_waits_out_a_usage_limit_that_is_longer_than_its_own_time(chatgpt, rig, client, model):
    model.script(chatgpt.account.usage_limit(resets_in=12), *works("echo x > work"))
    task = client.create_task("work", rig.workspace, check="ls work", attempts=1, timeout=10)
    eventually(lambda: "usage limit" in (client.task(task.id).reason or ""))
    assert client.task(task.id).status == "waiting"
    ended = client.wait_for_task(task.id)
    assert (ended.status, len(ended.attempts)) == ("passed", 1), ended
