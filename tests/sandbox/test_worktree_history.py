"""What `diff`, `apply` and `fork` make of an agent's own use of git."""

from sandbox.scratch_host import write
from support import outputs


def list_changed(client, session, turn=None):
    return {file.path: file.status for file in client.diff(session, turn=turn).files}


def test_a_rebase_brings_none_of_the_users_work_into_diff_or_apply_and_a_fork_has_the_stashes(
    rig, client, model
):
    session = client.create_session(rig.workspace, worktree=True).id
    outputs(client, model, session, "echo 1 > mine; git add mine; git commit -qm Mine")
    for name in ("kept", "deleted", "edited"):
        write(rig.workspace / name, f"{name}\n")
    rig.git("add", ".", cwd=rig.workspace)
    rig.git("commit", "-qm", "Yours", cwd=rig.workspace)
    outputs(client, model, session, "git rebase -q main; rm deleted; echo more >> edited")

    second = {"deleted": "deleted", "edited": "modified"}
    assert list_changed(client, session, "2") == second
    assert list_changed(client, session) == {"mine": "added", **second}
    client.undo(session)
    assert list_changed(client, session) == {"mine": "added"}
    assert [file.path for file in client.apply(session, dry_run=True).files] == ["mine"]
    client.undo(session)
    assert {file.path: file.status for file in client.apply(session).files} == {"mine": "added", **second}

    stash = "git stash -qm first; echo 2 > mine; git stash -qm second; git branch other main; git tag v1"
    outputs(client, model, session, stash)
    fork = client.fork(session).id
    client.remove_session(session, force=True)
    script = "git stash list | sed 's/.*: //'; git stash pop -q; cat mine; git tag; git show other:kept"
    assert outputs(client, model, fork, script) == ["second\nfirst\n2\nv1\nkept\n"]
