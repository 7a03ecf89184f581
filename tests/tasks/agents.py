"""Scripted agents for tasks."""

from turnkeeper.testing import say, shell


def works(command, reply="Done."):
    """Return the steps of a turn that runs one command."""
    return shell(command), say(reply)


def finish(client, prompt, folder=None, **fields):
    return client.wait_for_task(client.create_task(prompt, folder, **fields).id)


def outcomes(task):
    return [attempt.outcome for attempt in task.attempts]


def commit(rig, files):
    for name, text in files.items():
        (rig.workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (rig.workspace / name).write_text(text)
    rig.git("add", "--all")
    rig.git("commit", "-qm", "More")
    return rig.git("rev-parse", "HEAD").strip()
