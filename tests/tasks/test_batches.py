"""Files of tasks, and their reports."""

from xml.etree import ElementTree

import pytest
from tasks.agents import works

from turnkeeper.api.errors import TurnkeeperError
from turnkeeper.cli.task_file import read_tasks

FILE = """
check = "cat ok"
attempts = 1

[[task]]
name = "good"
prompt = "do well"

[[task]]
name = "bad"
prompt = "do badly"
check = "printf '<b>\\\\1|'; false"
"""


def test_a_batch_runs_in_order_and_reports_in_each_format(rig, client, model):
    file = rig.root / "tasks.toml"
    file.write_text(FILE + 'ref = "absent"\n')
    wrong = rig.cli("task", "run", "-f", str(file))
    assert wrong.returncode == 2 and "Task 2 (bad)" in wrong.stderr and client.tasks().items == []

    file.write_text(FILE)
    model.script(*works("touch ok"), *works("touch wrong"))
    command = ("task", "run", "-f", str(file), "-j", "1", "-s", "night", "--idempotency-key", "once")
    done = rig.cli(*command)
    assert done.returncode == 1 and "2 tasks: 1 passed, 1 failed, 440 tokens." in done.stdout, done
    assert client.task("good").ended_at <= client.task("bad").started_at
    assert rig.cli(*command).stdout == done.stdout

    junit = rig.cli("task", "ls", "--batch", "night", "--format", "junit").stdout
    attached = rig.cli(*command, "--format", "junit")
    assert attached.returncode == 1
    assert sorted(attached.stdout.splitlines()) == sorted(junit.splitlines())
    assert "contradicts --detach" in rig.cli(*command, "--format", "junit", "--detach").stderr
    suite = ElementTree.fromstring(junit)
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert suite.findtext(".//testcase[@name='bad']/failure") == "<b>\\x01|"
    page = rig.cli("task", "show", "good", "bad", "--format", "markdown").stdout
    assert "| good | passed | 1 |" in page and "```text\n<b>\\x01|\n```" in page


def test_tasks_that_start_together_share_one_check_before_the_work(rig, client):
    same = {"workspace": str(rig.workspace), "check": "sleep 1; cat /proc/sys/kernel/random/uuid"}
    started = client.create_batch([{"input": prompt, **same} for prompt in "abc"], jobs=2).items
    assert len({client.wait_for_task(task.id).baseline.output for task in started}) == 1


def test_a_table_outranks_the_flags_and_they_outrank_the_defaults(tmp_path):
    file = tmp_path / "tasks.toml"
    file.write_text(
        'check = "a"\nattempts = 1\nenv = {A = "1"}\nworkspace = "app"\n[[task]]\nprompt = "x"\n'
        '[[task]]\nprompt = "y"\ncheck = "c"\nrepository = "/r"\noptions.env = {B = "2"}\n'
    )
    first, second = read_tasks(file, {"check": "b"})
    assert (first["check"], first["attempts"], first["workspace"]) == ("b", 1, str(tmp_path / "app"))
    assert (second["check"], second["options"]) == ("c", {"env": {"A": "1", "B": "2"}})
    assert "workspace" not in second


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("", r"\[\[task\]\]"),
        ("[[task]]\nprompt = x", "line 2"),
        ('atempts = 2\n[[task]]\nprompt = "x"', "above the first task.*atempts"),
        ('[[task]]\nprompt = "x"\n[[task]]\nname = "b"', r"task 2 \(b\).*prompt"),
        ('[[task]]\nprompt = "x"\nattempts = 0', "task 1.*attempts"),
        ('[[task]]\nprompt = "x"\nnetwork = "yes"', "task 1.*network"),
    ],
)
def test_a_wrong_file_is_refused_with_the_place(tmp_path, text, place):
    (tmp_path / "tasks.toml").write_text(text)
    with pytest.raises(TurnkeeperError, match=place):
        read_tasks(tmp_path / "tasks.toml", {})
