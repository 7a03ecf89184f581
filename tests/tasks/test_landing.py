"""The merge queue."""

from concurrent.futures import ThreadPoolExecutor

from reused_server import reused_server
from support import eventually
from tasks.agents import commit, finish, works

from turnkeeper.tasks.branches import has_changes
from turnkeeper.testing import Gate, say
from turnkeeper.workspace.git import Git

pytestmark = reused_server


def test_tasks_are_rebased_checked_and_fast_forwarded_across_a_crash(rig, client, model):
    commit(rig, {"list": "zero\n"})
    model.script(*works("echo one >> list"), when="first")
    model.script(*works("echo two >> list"), when="second")
    model.script(*works("echo x > other"), when="third")
    checks = {"first": "grep one list", "second": "grep two list", "third": None}
    started = [client.create_task(name, rig.workspace, name=name, check=checks[name]) for name in checks]
    assert [client.wait_for_task(task.id).status for task in started] == ["passed", "passed", "unchecked"]
    (rig.workspace / "README.md").write_text("A draft.\n")

    gate = Gate()
    model.script(
        works("printf 'zero\\none\\ntwo\\n' > list")[0], say("Merged", gate), when="conflicts in list"
    )
    asked = len(model.requests)
    with ThreadPoolExecutor() as pool:
        landing = pool.submit(rig.cli, "task", "land", "first", "third", "second")
        eventually(lambda: len(model.requests) == asked + 2 or landing.done())
        rig.kill_server()
        (rig.workspace / "mine").write_text("mine\n")
        rig.git("add", "mine")
        rig.git("commit", "-qm", "Mine")
        gate.open()
    done = landing.result()

    assert done.returncode == 1 and "third did not land: it is unchecked" in done.stdout, done
    assert rig.git("log", "--format=%s").split() == ["Second", "Mine", "First", "More", "Start"], done
    assert rig.git("rev-parse", "HEAD").strip() == client.task("second").commit
    assert (rig.workspace / "list").read_text() == "zero\none\ntwo\n"
    assert rig.git("status", "--short") == " M README.md\n"
    assert client.task("second").reason == "The check passed, with the work on its new base."
    assert "already" in client.land_task("first").message
    assert client.land_task("third", force=True).landed and (rig.workspace / "other").exists()
    assert len(model.requests) == asked + 2


def test_a_task_that_fails_on_the_new_branch_goes_back_to_its_agent_and_does_not_land(rig, client, model):
    model.script(*works("echo x > work"))
    finish(client, "work", rig.workspace, name="work", check="test -f work -a ! -f poison", attempts=2)
    tip = commit(rig, {"poison": ""})
    landing = client.land_task("work")

    assert (landing.landed, landing.task.status) == (False, "failed")
    assert "The check exited with 1" in model.requests[-1].prompt
    assert rig.git("rev-parse", "HEAD").strip() == tip and not (rig.workspace / "work").exists()


def test_conflict_markers_that_the_agent_left_pass_in_no_later_retry_or_landing(rig, client, model):
    model.script(*works("echo mine > work"))
    finish(client, "work", rig.workspace, name="work", check="grep mine work", attempts=1)
    tip = commit(rig, {"work": "theirs\n"})
    assert "conflict markers: work" in client.land_task("work").message

    retried = client.wait_for_task(client.retry_task("work").id)
    assert retried.status == "failed" and "conflict markers: work" in retried.reason, retried
    assert not client.land_task("work", force=True).landed
    assert rig.git("rev-parse", "HEAD").strip() == tip


def test_a_second_landing_brings_back_nothing_of_the_first(rig, client, model):
    model.script(*works("echo x > first"), *works("echo x > second"))
    finish(client, "work", rig.workspace, name="work", check="true")
    assert client.land_task("work").landed
    (rig.workspace / "first").unlink()
    commit(rig, {})

    client.retry_task("work", "more")
    assert client.land_task("work").landed
    assert rig.git("ls-files").split() == ["README.md", "second"]


def test_a_check_has_its_commits_submodules_and_a_rebase_moves_none_back(rig, client, model):
    allowed = ("-c", "protocol.file.allow=always")
    outer, inner = rig.repository("outer"), rig.repository("inner")
    rig.git("-C", str(outer), *allowed, "submodule", "add", "-q", str(inner), "inner")
    rig.git("-C", str(outer), "commit", "-qm", "Inner")
    rig.git(*allowed, "submodule", "add", "-q", str(outer), "vendor/outer")
    rig.git(*allowed, "submodule", "update", "-q", "--init", "--recursive")
    commit(rig, {})
    model.script(*works("git submodule -q update --init && cp vendor/outer/README.md work"))
    check = "cmp work vendor/outer/inner/README.md && ls vendor/outer"
    task = finish(client, "work", rig.workspace, name="work", check=check, attempts=1, setup="true")
    assert (task.status, task.changes.files) == ("passed", 1), task

    (rig.workspace / "vendor/outer/newer").write_text("x")
    rig.git("-C", "vendor/outer", "add", "newer")
    rig.git("-C", "vendor/outer", "commit", "-qm", "Newer")
    tip = commit(rig, {})
    landing = client.land_task("work")
    assert landing.landed and "newer" in landing.task.attempts[-1].check.output
    assert rig.git("diff", "--name-only", tip, "HEAD") == "work\n"

    model.script(*works("git -C vendor/outer checkout -q HEAD^"))
    retried = client.wait_for_task(client.retry_task("work", "Go back").id)
    assert retried.status == "passed" and "newer" not in retried.attempts[-1].check.output


def test_a_task_that_was_squash_merged_has_landed(rig, client, model):
    commit(rig, {"list": "1\n2\n3\n4\n"})
    model.script(*works("echo x > work; echo 5 >> list; rm README.md"))
    task = finish(client, "work", rig.workspace, name="work", check="true")
    rig.git("merge", "-q", "--squash", task.branch)
    tip = commit(rig, {"list": "0\n1\n2\n3\n4\n5\n"})
    landing = client.land_task("work")

    assert landing.landed and landing.message == "main has all the changes of work already."
    assert (landing.task.status, landing.task.commit) == ("passed", task.commit)
    assert landing.task.landed_on == "main" and rig.git("rev-parse", "HEAD").strip() == tip

    commit(rig, {"list": "0\n1\n2\n3\n4\n"})
    assert not has_changes(Git(rig.workspace), "HEAD", task.base, task.commit)
    rig.git("checkout", "-q", "HEAD^", "list")
    rig.git("mv", "list", "renamed")
    commit(rig, {})
    assert client.land_task("work").landed
