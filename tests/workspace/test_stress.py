"""Short runs of the stress test that `make chaos` runs at length."""

from workspace.stress.run import run_episodes


def test_random_edits_commands_and_faults_lose_no_work(tmp_path, scratch_user):
    counts = run_episodes(tmp_path.resolve(), seed=1, steps=200)
    assert all(counts[f"{command}: done"] for command in ("undo", "apply", "restore", "gc", "resume"))
    assert any(name.endswith("killed") for name in counts) and counts["(saves during a command)"]


def test_nor_do_they_through_a_server_that_is_killed(tmp_path):
    counts = run_episodes(tmp_path.resolve(), seed=1, steps=30, server=True)
    assert counts["turn"] and counts["undo"]
