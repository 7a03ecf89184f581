import subprocess


def complete(rig, *words):
    """Press Tab in a real bash, after these words."""
    script = """
        eval "$(turnkeeper completion bash)"
        COMP_WORDS=(turnkeeper "$@") COMP_CWORD=$#
        _turnkeeper_completion turnkeeper
        printf '%s\\n' "${COMPREPLY[@]}"
    """
    return subprocess.check_output(["bash", "-c", script, "bash", *words], env=rig.env, text=True).split()


def test_commands_flags_and_names_complete_and_no_server_is_started_for_it(rig):
    assert complete(rig, "task", "la") == ["land"]
    assert complete(rig, "run", "--workt") == ["--worktree"]
    assert complete(rig, "diff", "") == []
    assert not rig.data.exists()

    for name in ("fix", "first", "other"):
        rig.client.create_session(rig.workspace, name)
    assert complete(rig, "diff", "fi") == complete(rig, "run", "-s", "fi") == ["first", "fix"]
