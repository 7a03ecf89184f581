"""Compares a session with `codex exec` under one config: what the model is sent, and what commands may do."""

import json
import re
import socket
import subprocess

import pytest
import tomli_w
from support import folder_outside_tmp, history, mcp_server

from turnkeeper.codex.binary import find_codex
from turnkeeper.codex.config_keys import KEYS
from turnkeeper.testing import say, shell

_FIELDS = ("model", "reasoning", "text", "service_tier")
_BLOCKS = ("<environment_context>", "<permissions instructions>", "<skills_instructions>", "<current_date>")
_TOOLS = {"view_image", "web_search", "exec_command", "update_plan"}


@pytest.fixture
def tmp_path():
    with folder_outside_tmp() as root:
        yield root


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def configure(rig, place, config):
    if place == "user":
        rig.configure_codex(**config)
    elif place == "profile":
        write(rig.codex_home / "work.config.toml", tomli_w.dumps(config))
    else:
        write(rig.workspace / ".codex" / "config.toml", tomli_w.dumps(config))


def observe(requests):
    """What of a turn's requests a setting can decide. Every text that a test plants begins with `MARK`."""
    first = requests[0]
    return {
        **{field: first.body.get(field) for field in _FIELDS},
        "marks": set(re.findall(r"MARK-[\w-]+", first.text + str(first.headers))),
        "blocks": {block for block in _BLOCKS if block in first.text},
        "tools": first.tools & _TOOLS,
        "search": [tool for tool in first.body.get("tools", ()) if tool["type"] == "web_search"],
        "command": re.findall(r"CAN \S+|truncated", requests[-1].tool_outputs[-1]),
    }


def run_both(rig, model, command, place="user"):
    """Return what is observed under `codex exec`, what under a session, and what the session reported."""
    profile = "work" if place == "profile" else None
    model.script(shell(command, login=False, yield_time_ms=30_000), say("Done."))
    start = len(model.requests)
    arguments = [find_codex(None), "exec", *(["--profile", profile] if profile else []), "go"]
    bare = subprocess.run(arguments, cwd=rig.workspace, env=rig.env, input="", capture_output=True, text=True)
    assert bare.returncode == 0, bare.stderr

    model.script(shell(command, login=False, yield_time_ms=30_000), say("Done."))
    middle = len(model.requests)
    session = rig.client.create_session(rig.workspace, profile=profile).id
    turn = rig.client.run(session, "go")
    assert turn.status == "completed", turn.error
    said = (event.data for event in history(rig.client, session, "notice"))
    reported = {re.match(r"`([\w.]+)", n["message"])[1] for n in said if n["code"] == "config_not_obeyed"}
    return observe(model.requests[start:middle]), observe(model.requests[middle:]), reported


@pytest.fixture(autouse=True)
def trusted(rig):
    rig.configure_codex(projects={str(rig.workspace): {"trust_level": "trusted"}})


@pytest.mark.parametrize("place", ["user", "profile", "repository"])
def test_the_model_is_sent_the_same(rig, model, place):
    folder = rig.workspace / ".codex" if place == "repository" else rig.codex_home
    bundled = json.loads(
        subprocess.check_output([find_codex(None), "debug", "models", "--bundled"], env=rig.env)
    )
    (entry,) = (entry for entry in bundled["models"] if entry["slug"] == "gpt-5.5")
    write(folder / "models.json", json.dumps({"models": [{**entry, "slug": "own"}]}))
    write(folder / "base.md", "MARK-base")
    write(rig.workspace / "RULES.md", "MARK-early " + "." * 100 + " MARK-late")
    for name in ("on", "off"):
        write(
            rig.codex_home / "skills" / name / "SKILL.md",
            f"---\nname: {name}\ndescription: MARK-{name}\n---\n",
        )
    rig.env |= {"KEPT": "1", "DROPPED": "1"}
    rig.configure_codex(developer_instructions="MARK-weaker", model_reasoning_effort="low")
    command = 'for v in KEPT DROPPED ADDED; do printenv $v >/dev/null && echo "CAN $v"; done; seq 2000'
    before, ours_before, _ = run_both(rig, model, command)
    assert ours_before == before

    config = {
        "model": "own",
        "model_catalog_json": "models.json",
        "model_instructions_file": "base.md",
        "developer_instructions": "MARK-developer",
        "model_reasoning_effort": "high",
        "model_reasoning_summary": "detailed",
        "model_verbosity": "high",
        "service_tier": "priority",
        "project_doc_fallback_filenames": ["RULES.md"],
        "project_doc_max_bytes": 50,
        "include_environment_context": False,
        "include_permissions_instructions": False,
        "tool_output_token_limit": 200,
        "web_search": "disabled",
        "features": {"view_image": False},
        "tools": {"update_plan": {"enabled": "update_plan" not in before["tools"]}},
        "skills": {"config": [{"path": "~/.codex/skills/off/SKILL.md", "enabled": False}]},
        "shell_environment_policy": {"exclude": ["DROP*"], "set": {"ADDED": "1"}},
        "mcp_servers": {"MARK-server": mcp_server()},
    }
    configure(rig, place, config)
    theirs, ours, reported = run_both(rig, model, command, place)

    assert (ours, reported) == (theirs, set())
    # Otherwise a comparison could pass because no setting had any effect.
    assert [aspect for aspect in theirs if theirs[aspect] == before[aspect]] == []
    assert {"MARK-base", "MARK-developer", "MARK-early"} <= ours["marks"]


OPEN = {"sandbox_workspace_write": {"writable_roots": ["~/shared"], "network_access": True}}
WIDENING = {"sandbox_workspace_write.writable_roots", "sandbox_workspace_write.network_access"}


@pytest.mark.parametrize(
    ("place", "config", "allowed", "refused", "reported"),
    [
        ("user", {"sandbox_mode": "read-only"}, [], [], set()),
        ("user", {"default_permissions": ":read-only"}, [], [], set()),
        ("repository", {"sandbox_mode": "read-only"}, [], [], set()),
        ("user", OPEN, ["workspace", "shared", "network"], [], set()),
        ("repository", OPEN, ["workspace"], ["shared", "network"], WIDENING),
        (
            "repository",
            {"sandbox_mode": "danger-full-access"},
            ["workspace"],
            ["shared", "network"],
            {"sandbox_mode"},
        ),
        ("user", {"shell_environment_policy": {"filters": {"KEPT": "exclude"}}}, ["workspace"], [], set()),
        ("user", {"shell_environment_policy": {"inherit": "core"}}, ["workspace"], [], set()),
    ],
)
def test_commands_may_do_the_same_or_the_session_says_why_not(
    rig, model, place, config, allowed, refused, reported
):
    (shared := rig.home / "shared").mkdir()
    rig.env["KEPT"] = "1"
    configure(rig, place, config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        probes = {
            "workspace": "touch file",
            "shared": f"touch {shared}/file",
            "network": f"(exec 3<>/dev/tcp/127.0.0.1/{listener.getsockname()[1]})",
            "variable": "printenv KEPT",
        }
        command = "; ".join(f'{probe} >/dev/null 2>&1 && echo "CAN" {name}' for name, probe in probes.items())
        theirs, ours, said = run_both(rig, model, f"exec 2>/dev/null; {command}; true", place)

    variable = [] if "shell_environment_policy" in config else ["variable"]
    assert ours["command"] == [f"CAN {name}" for name in (*allowed, *variable)]
    assert theirs["command"] == [f"CAN {name}" for name in (*allowed, *refused, *variable)]
    assert said == reported


def test_the_keys_that_only_the_user_may_set_are_reported_by_codex_itself(rig, client, model):
    config = {
        **dict.fromkeys(("apps_mcp_product_sku", "model_provider", "profile"), "other"),
        **dict.fromkeys(("chatgpt_base_url", "openai_base_url"), model.url),
        **{name: {} for name in ("model_providers", "otel", "profiles", "responses_api_metadata")},
        "notify": ["true"],
    }
    assert config.keys() == {name for name, key in KEYS.items() if key.treatment.name == "USER_ONLY"}
    configure(rig, "repository", config)
    session = client.create_session(rig.workspace).id
    assert client.run(session, "go").status == "completed"

    said = (event.data["message"] for event in history(client, session, "notice"))
    warning = next(message for message in said if "project-local" in message)
    assert [name for name in config if name not in warning] == []
