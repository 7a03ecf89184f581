"""The profile that macOS gets: by the rules with which Codex translates it there, and with Codex on Linux."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sandbox.scratch_host import write
from support import outputs, patch_server, refused, until

from turnkeeper.codex import profile
from turnkeeper.codex.deny_globs import build_globs, map_ways, spell_denial
from turnkeeper.ids import new_id
from turnkeeper.sandbox.policy import SandboxPolicy
from turnkeeper.testing import shell

TOKEN = re.compile(r"\*\*/?|\\.|\[[^\]]*\]|.", re.DOTALL)
WILDCARDS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def translate(key):
    """The regular expression for a `deny` key, by the rules of Codex's sandboxing/src/seatbelt.rs."""
    if not set(key) & set("*?[]"):
        return re.escape(key) + "(/.*)?"
    regex = ""
    depth = 0
    for token in TOKEN.findall(key):
        if token in WILDCARDS:
            regex += WILDCARDS[token]
        elif token == "{" or (depth and token in ",}"):
            depth += {"{": 1, ",": 0, "}": -1}[token]
            regex += {"{": "(", ",": "|", "}": ")"}[token]
        elif token[0] == "[" and len(token) > 1:
            regex += "[" + re.sub("^!", "^", token[1:]).replace("[", r"\[")
        else:
            regex += re.escape(token[-1])
    return regex


def denies(keys, path):
    return any(re.fullmatch(translate(key), str(path), re.DOTALL) for key in keys)


def names(alphabet):
    return st.text(alphabet, min_size=1, max_size=12).filter(lambda name: name not in (".", ".."))


ODD = names("ab-.,!^$+(|* ?[]{}\\é")


@given(ODD, st.sets(names("ab-._Z"), min_size=1, max_size=3), ODD)
def test_globs_deny_every_name_but_the_kept_ones(data, kept, other):
    folder = Path("/home", data)
    assume(map_ways(folder, [folder / name for name in kept]))
    globs = list(build_globs(folder, kept))
    prefixes = {name[:length] for name in kept for length in range(len(name) + 1)}
    for name in {prefix + ending for prefix in prefixes for ending in ("", "a", "A", other)} - {
        "",
        ".",
        "..",
    }:
        for path in (folder / name, folder / name / other, folder / name / min(kept) / other):
            assert denies(globs, path) == (name not in kept), path
    assert not denies(globs, folder) and not denies(globs, folder.with_name(f"{data}x") / other)


@given(ODD, ODD)
def test_a_hidden_path_is_denied_whatever_its_name(name, other):
    keys = spell_denial(Path("/home", name))
    assert denies(keys, f"/home/{name}") and denies(keys, f"/home/{name}/{other}/{other}")
    assert denies(keys, f"/home/{other}") == (other == name)


@pytest.mark.parametrize("kept", [["tmp", "tmp2"], ["é"], ["a]"]])
def test_a_folder_stays_denied_whole_if_globs_cannot_tell_its_names_apart(kept):
    assert not map_ways(Path("/data"), [Path("/data", name) for name in kept])


@pytest.mark.parametrize("changes", [{}, {"confined": True}, {"permissions": "read-only"}])
def test_on_macos_nothing_above_a_sessions_files_is_denied_and_all_else_is(tmp_path, monkeypatch, changes):
    data = tmp_path / "Application Support/turnkeeper"
    own, *others = (data / "sessions" / new_id("ses") for _ in range(200))
    existing = [data / "server.json", own / "rollouts", others[-1]]
    for path in (*existing, *others):
        write(path)
    tree = own / "worktree/app"
    policy = SandboxPolicy("workspace-write", False, tree, own / "tmp", (), (data,), (), worktree=tree)
    policy = replace(policy, **changes)
    assert profile.build_permission_profile(policy)["filesystem"][str(data)] == "deny"

    monkeypatch.setattr(profile, "DENIES_BY_GLOB", True)
    access = profile.build_permission_profile(policy)["filesystem"]
    keys = [key for key, how in access.items() if how == "deny"]
    assert not any(denies(keys, path) for path in (tree / "a", own / "tmp/a", *tree.parents))
    later = [data / "new/a", own / "worktree.removed/a", own.with_name(new_id("ses")) / "tmp/a"]
    assert all(denies(keys, path) for path in (*existing, *others, *later))
    assert set(map(str, existing)) <= set(keys) and len(keys) < 100
    assert max(len(translate(key)) for key in keys) < 1000
    assert access.get(str(data)) == (None if policy.confined else "read")


def force_globs(rig, change):
    """Give the server the profile of macOS, with one change."""
    forcing = f"from turnkeeper.codex import profile; profile.DENIES_BY_GLOB = True; {change}"
    patch_server(rig, f"import sys\nif 'serve' in sys.orig_argv: {forcing}")
    rig.env["TURNKEEPER_SANDBOX"] = "codex"
    return rig.client


def test_globs_alone_hide_later_files_and_sessions_from_the_real_codex(rig, model):
    # On Linux, Codex cannot cover a glob's match inside a folder that is denied by name.
    client = force_globs(rig, "profile.list_other_entries = lambda *_: []")
    session = client.create_session(rig.workspace, worktree=True).id
    client.run(session, "DUMMY-prompt")
    later = client.create_session(rig.workspace, worktree=True).id
    write(Path(client.worktree(later).root, "theirs"), "DUMMY-work")
    for name in ("session", f"sessions/{session}0/tmp/a", f"sessions/{session}/tmp2/a"):
        write(rig.data / name, "DUMMY-later")

    script = f"echo DUMMY-own | tee mine > $TMPDIR/mine; git status -s; grep -rahs DUMM[Y] {rig.data}"
    assert outputs(client, model, session, script) == ["?? mine\nDUMMY-own\nDUMMY-own\n"]

    escalated = f"grep -rahs DUMM[Y] {rig.data}; touch {rig.root}/escalated"
    model.script(shell(escalated, sandbox_permissions="require_escalated", yield_time_ms=30_000))
    turn = client.send(in_place := client.create_session(rig.workspace).id, "go")
    client.approve(in_place, until(client, turn, "approval.requested").data["id"])
    client.wait(turn)
    assert (rig.root / "escalated").exists() and "DUMMY" not in model.requests[-1].tool_outputs[-1]
    assert not list(rig.data.rglob(".probe-*"))


def test_nothing_runs_where_the_globs_do_not_hold(rig, model):
    client = force_globs(rig, "profile.build_globs = lambda *_: []")
    error = client.run(client.create_session(rig.workspace).id, "go").error
    assert (error.code, model.requests) == ("sandbox_unavailable", [])
    assert "read a hidden file" in error.detail
    with refused("sandbox_unavailable"):
        client.create_session(rig.workspace, worktree=True, setup="true")


def test_the_real_codex_hides_and_works_in_folders_whose_names_look_like_globs(rig, model):
    secret = write(rig.root / "keys [old]/key", "DUMMY-key")
    rig.configure(sandbox="codex", hidden=[str(secret.parent)])
    session = rig.client.create_session(rig.repository("app [1]"), worktree=True).id
    read, written = outputs(rig.client, model, session, f"cat '{secret}'", "touch a; git status -s; rm .git")
    assert "Permission denied" in read and written.startswith("?? a\nrm: cannot remove")
