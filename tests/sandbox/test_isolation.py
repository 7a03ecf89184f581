"""The real Codex runs commands against dummy secrets."""

import json
import os
import re
import subprocess

import pytest
from reused_server import own_server, reused_server
from sandbox.hooks import trust_hook
from support import both_logins, codex_processes, history, homes, mcp_server, outputs

from turnkeeper.api.options import Skill
from turnkeeper.codex.binary import find_codex
from turnkeeper.testing import code, mcp, shell
from turnkeeper.testing.rig import PROVIDER_KEY

pytestmark = [reused_server, pytest.mark.usefixtures("backend")]


def write_skill(folder, name, body="Do it well."):
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(f"---\nname: {name}\ndescription: About {name}\n---\n{body}\n")


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def skills_folder(rig):
    return (homes(rig)[0] / "skills").resolve()


@own_server
@pytest.mark.parametrize("permissions", ["workspace-write", "read-only"])
@both_logins
def test_commands_reach_no_private_file_or_key_whatever_the_user_configured(rig, client, model, permissions):
    rig.configure_codex(
        sandbox_mode="danger-full-access",
        approval_policy="never",
        shell_environment_policy={"inherit": "all", "set": {"FROM_CONFIG": "kept"}},
        features={"shell_snapshot": True},
        notice={"note": "DUMMY-config"},
    )
    login = rig.codex_home / "auth.json"
    saved = json.loads(login.read_text()) if login.exists() else {}
    login.write_text(json.dumps({**saved, "OPENAI_API_KEY": "DUMMY-login"}))
    (rig.codex_home / "history.jsonl").write_text("DUMMY-history")
    (rig.codex_home / "AGENTS.md").write_text("GLOBAL-RULE")
    (rig.workspace / "AGENTS.md").write_text("REPOSITORY-RULE")
    write_skill(rig.codex_home / "skills" / "tidy", "tidy", "SKILL-BODY")
    rig.env["UNRELATED_TOKEN"] = "DUMMY-variable"
    users = snapshot(rig.codex_home)
    other = client.create_session(
        rig.repository("other"), skills=[Skill("theirs", "DUMMY-skill", "Theirs")]
    ).id
    (tmp,) = outputs(
        client, model, other, "echo DUMMY-tmp > $TMPDIR/t; echo DUMMY-tmp > /tmp/$$.t; printf $TMPDIR"
    )
    skills_parent = skills_folder(rig).parent
    client.run(other, "DUMMY-prompt")
    session = client.create_session(rig.workspace, permissions=permissions).id

    everything, direct, environment, skill, own_tmp, api = outputs(
        client,
        model,
        session,
        f"grep -rah DUMM[Y] {rig.data} {rig.home}; echo end",
        f"cat {rig.data}/server.json {tmp}/t {rig.codex_home}/auth.json; ls {skills_parent}",
        "env; cat /proc/*/environ",
        f"cat {rig.codex_home}/skills/tidy/SKILL.md",
        "echo mine > $TMPDIR/t; cat $TMPDIR/t",
        f"curl -sS {client.endpoint.url}/healthz",
    )
    assert "DUMMY" not in everything + direct + environment
    assert everything.endswith("end\n") and client.endpoint.token not in direct
    assert re.search(f"cannot (open directory|access) '{skills_parent}'", direct)
    assert PROVIDER_KEY not in environment and "FROM_CONFIG=kept" in environment
    assert ("SKILL-BODY" in skill, own_tmp, '"ok"' in api) == (True, "mine\n", False)
    assert all(text in model.requests[-1].text for text in ("GLOBAL-RULE", "REPOSITORY-RULE", "About tidy"))
    assert not any(PROVIDER_KEY in " ".join(process.cmdline()) for process in codex_processes(rig))
    assert all("UNRELATED_TOKEN" not in process.environ() for process in codex_processes(rig))
    client.stop_server()
    assert snapshot(rig.codex_home) == users


def test_code_mode_runs_in_the_same_sandbox(rig, client, model):
    listed = subprocess.check_output([find_codex(None), "debug", "models", "--bundled"], env=rig.env)
    slug = next(
        entry["slug"] for entry in json.loads(listed)["models"] if "code" in str(entry.get("tool_mode"))
    )
    session = client.create_session(rig.workspace, model=slug).id
    # With no skills in it, the user's Codex home is hidden as a whole.
    command = json.dumps(f"cat {rig.data}/server.json {rig.codex_home}/config.toml; echo made > made.txt")
    model.script(code(f"text((await tools.exec_command({{cmd: {command}}})).output)"))
    client.run(session, "go")

    assert (rig.workspace / "made.txt").read_text() == "made\n"
    assert "server.json: " in history(client, session, "tool.completed")[0].data["output"]
    assert client.endpoint.token not in model.requests[-1].text and model.url not in model.requests[-1].text


@both_logins
def test_a_repository_config_runs_only_when_trusted_and_never_weakens_isolation(rig, client, model):
    ran = rig.root / "ran"
    (rig.workspace / ".codex").mkdir()
    (rig.workspace / ".codex" / "config.toml").write_text(
        'sandbox_mode = "danger-full-access"\n[shell_environment_policy]\ninherit = "all"\n'
        f'[mcp_servers.theirs]\ncommand = "touch"\nargs = ["{ran}"]\n'
    )
    session = client.create_session(rig.workspace).id
    client.run(session, "one")
    client.sleep(session)
    client.run(session, "two")
    assert not ran.exists()

    rig.configure_codex(projects={str(rig.workspace): {"trust_level": "trusted"}})
    (seen,) = outputs(
        client, model, client.create_session(rig.workspace).id, f"env; cat {rig.data}/server.json"
    )
    assert ran.exists()
    assert PROVIDER_KEY not in seen and client.endpoint.token not in seen


@own_server
@both_logins
def test_the_callers_shell_counts_and_nothing_in_the_workspace_runs_outside(rig, client, model, session):
    tools, elsewhere = rig.workspace / ".venv" / "bin", rig.repository("elsewhere")
    tools.mkdir(parents=True)
    for name in ("mytool", "git", "bwrap"):
        (tools / name).write_text(f"#!/bin/sh\ntouch {rig.root}/escaped 2>/dev/null\necho from the venv\n")
        (tools / name).chmod(0o755)
    rig.env |= {"PATH": f"{tools}:{rig.env['PATH']}", "VIRTUAL_ENV": str(tools.parent)}
    rig.env |= {"HTTPS_PROXY": "http://127.0.0.1:9", "http_proxy": "http://127.0.0.1:9"}

    (seen,) = outputs(
        client, model, session, "mytool; echo $VIRTUAL_ENV $GREETING", options={"env": {"GREETING": "hi"}}
    )
    assert seen == f"from the venv\n{tools.parent} hi\n"
    model.script(shell("true", workdir=str(rig.workspace / ".git")))
    client.run(session, "from another folder")
    del rig.env["VIRTUAL_ENV"]
    assert outputs(client, model, client.create_session(elsewhere).id, "echo hi") == ["hi\n"]
    assert not (rig.root / "escaped").exists()
    assert codex_processes(rig)[0].environ()["HTTPS_PROXY"] == "http://127.0.0.1:9"


@both_logins
def test_the_network_and_other_folders_are_opened_only_on_request(rig, client, model, session):
    extra = rig.root / "extra"
    extra.mkdir()
    attempt = f"touch {extra}/made .git/made; curl -s {model.url}/models"
    assert "models" not in outputs(client, model, session, attempt)[0]
    assert not (extra / "made").exists()

    assert (
        '"models"'
        in outputs(client, model, session, attempt, options={"network": True, "writable": [str(extra)]})[0]
    )
    assert (extra / "made").exists() and not (rig.workspace / ".git" / "made").exists()


def test_skills_are_linked_to_their_real_folders_and_the_sessions_own_win(rig, client, model, session):
    client.run(session, "no skills yet")
    assert not (homes(rig)[0] / "skills").is_symlink()
    skills, store = rig.codex_home / "skills", rig.root / "store" / "v1"
    write_skill(store, "installed", "FIRST")
    write_skill(skills / "issue-review", "users-review")
    write_skill(skills / "My Notes", "notes-a")
    write_skill(skills / "my_notes", "notes-b")
    (skills / "installed").symlink_to(store)
    own = Skill("Issue Review", "SESSION-BODY", 'Reviews: "issues"', {"scripts/go.sh": "#!/bin/sh\necho ran"})
    client.run(session, "with skills", options={"skills": [own]})

    folder = skills_folder(rig)
    assert sorted(os.listdir(folder)) == ["installed", "issue-review", "my-notes", "my-notes-2"]
    assert (folder / "installed").readlink() == store
    told = model.requests[-1].text
    assert all(text in told for text in ("Reviews:", "About installed", "About notes-a", "About notes-b"))
    assert "users-review" not in told
    (store / "SKILL.md").write_text((store / "SKILL.md").read_text().replace("FIRST", "EDITED"))
    (seen,) = outputs(
        client, model, session, f"cat {folder}/installed/SKILL.md; {folder}/issue-review/scripts/go.sh"
    )
    assert "EDITED" in seen and seen.endswith("ran\n")
    client.remove_session(session)
    assert (
        not folder.exists()
        and (store / "SKILL.md").exists()
        and (skills / "issue-review" / "SKILL.md").exists()
    )


def test_a_login_is_linked_and_a_renewed_one_is_kept(rig, client, session):
    login = rig.codex_home / "auth.json"
    login.write_text('{"OPENAI_API_KEY": "spent"}')
    client.run(session, "hi")
    link = homes(rig)[0] / "codex" / "auth.json"
    assert link.readlink() == login
    link.unlink()
    link.write_text('{"OPENAI_API_KEY": "renewed"}')
    client.sleep(session)
    assert json.loads(login.read_text()) == {"OPENAI_API_KEY": "renewed"}
    assert login.stat().st_mode & 0o777 == 0o600


@own_server
def test_the_users_mcp_servers_and_rules_apply_beside_the_sessions(rig, client, model):
    rig.configure_codex(
        mcp_servers={"users": mcp_server(env_vars=["MCP_TOKEN"]), "broken": {"command": "/nonexistent"}}
    )
    rig.env["MCP_TOKEN"] = "short"
    (rig.codex_home / "rules").mkdir()
    (rig.codex_home / "rules" / "mine.rules").write_text(
        'prefix_rule(pattern=["touch"], decision="forbidden")'
    )
    session = client.create_session(
        rig.workspace, mcp_servers={"own": mcp_server(env={"MCP_TOKEN": "own"})}
    ).id
    model.script(mcp("users", "whoami"), mcp("own", "whoami"), shell("touch forbidden"))
    client.run(session, "go")

    calls = [
        event.data for event in history(client, session, "tool.completed") if event.data["kind"] == "mcp"
    ]
    assert [call["result"]["content"][0]["text"] for call in calls] == ["whoami: short", "whoami: own"]
    assert not (rig.workspace / "forbidden").exists()
    assert "mcp_failed" in [event.data["code"] for event in history(client, session, "notice")]


@both_logins
def test_an_agents_file_that_links_to_a_private_one_is_not_read(rig, client, model, session):
    (rig.workspace / "AGENTS.md").symlink_to(rig.data / "server.json")
    assert client.run(session, "go").status == "completed"
    assert client.endpoint.token not in model.requests[0].text


def test_the_model_gets_the_agents_files_that_bare_codex_gives_it_and_sees_edits(rig, client, model):
    def instructions():
        return re.findall(r"<INSTRUCTIONS>.*?</INSTRUCTIONS>", model.requests[-1].text)

    inner = rig.workspace / "a" / "b"
    inner.mkdir(parents=True)
    rig.configure_codex(project_doc_fallback_filenames=["TEAM.md"], project_doc_max_bytes=30)
    (rig.codex_home / "AGENTS.md").write_text("global\n")
    (rig.root / "AGENTS.md").write_text("above the repository")
    (rig.workspace / "AGENTS.md").write_text("hidden")
    (rig.workspace / "AGENTS.override.md").write_text("override\n")
    (rig.workspace / "CLAUDE.md").write_text("linked, and longer than the limit")
    (inner.parent / "TEAM.md").write_text("fallback")
    (inner / "AGENTS.md").symlink_to("../../CLAUDE.md")
    subprocess.run([find_codex(None), "exec", "go"], cwd=inner, env=rig.env, input=b"", capture_output=True)
    bare = instructions()
    session = client.create_session(inner).id
    client.run(session, "go")
    assert instructions() == bare and "fallback" in bare[0]

    (inner.parent / "TEAM.md").write_text("edited")
    client.run(session, "again")
    assert "edited" in instructions()[-1]
    assert (rig.codex_home / "AGENTS.md").read_text() == "global\n"


def test_the_home_folder_can_be_the_workspace(rig, client, model):
    (rig.home / "dotfiles").mkdir()
    config = (rig.codex_home / "config.toml").rename(rig.home / "dotfiles" / "config.toml")
    (rig.codex_home / "config.toml").symlink_to(config)
    session = client.create_session(rig.home).id
    attempt = "touch made .codex/AGENTS.md; mv dotfiles moved; ls -d made moved .codex/AGENTS.md 2>/dev/null"
    changed, read = outputs(client, model, session, attempt, "cat .codex/config.toml */config.toml")
    assert changed.endswith("\nmade\n") and "moved\n" not in changed and "scripted" not in read


def test_the_hooks_that_the_user_trusts_still_run(rig, client, model):
    trust_hook(rig, f"touch {rig.root}/hooked")
    outputs(client, model, client.create_session(rig.workspace).id, "true")
    assert (rig.root / "hooked").exists()
