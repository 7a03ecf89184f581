"""A task for the chaos runs, whose first attempt fails, and the checks of what became of it."""

from turnkeeper.testing import say, shell

PROMPT = "Solve the chaos task"
CHECK = "sleep 0.2; grep -qx right answer"


def is_for_task(request):
    return PROMPT in request.text


def solve(request):
    """Answer in a way that a repeated or a lost turn does not change."""
    if "call_id" in request.body["input"][-1]:
        return say("Done.", "", delay=0.2)(request)
    return shell(f"echo {'right' if 'The check exited' in request.prompt else 'wrong'} > answer")(request)


def start_task(client, folder=None, **fields):
    return client.create_task(PROMPT, folder, check=CHECK, **fields).id


def check_task(client, task_id):
    """Wait for a task, which must have one session, and one completed turn and commit for each attempt."""
    task = client.wait_for_task(task_id)
    assert (task.status, [each.outcome for each in task.attempts]) == ("passed", ["failed", "passed"]), task
    (session,) = client.sessions(metadata={"task": task.id}).items
    turns = client.turns(session.id).items
    completed = {turn.id for turn in turns if turn.status == "completed"}
    assert completed == {attempt.turn_id for attempt in task.attempts}, turns
    assert all(turn.error.code in ("codex_died", "worker_lost") for turn in turns if turn.error), turns
    return task


def check_commit(rig, task, ref):
    assert rig.git("rev-list", f"{task.base}..{ref}").split() == [task.commit], task
    assert rig.git("show", f"{ref}:answer") == "right\n"
