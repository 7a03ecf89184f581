"""The user's Codex set-up: each setting is obeyed, or reported once, and no input is lost in silence."""

import base64
import json
import subprocess

import pytest
import tomli_w
from reused_server import own_server, reused_server
from support import folder_outside_tmp, history, outputs, refused

from turnkeeper.api.options import Options, Skill
from turnkeeper.api.sessions import ImagePart, NewSession, TextPart
from turnkeeper.codex.binary import find_codex
from turnkeeper.codex.config import ENFORCED
from turnkeeper.codex.config_keys import KEYS, Treatment, explain_unobeyed
from turnkeeper.codex.launch import user_codex
from turnkeeper.codex.layers import read_layers
from turnkeeper.sessions.codex_defaults import complete_options
from turnkeeper.settings import load_settings
from turnkeeper.testing import http_error, say

pytestmark = reused_server

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


@pytest.fixture
def tmp_path():
    with folder_outside_tmp() as root:
        yield root


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def configure_repository(rig, **config):
    rig.configure_codex(projects={str(rig.workspace): {"trust_level": "trusted"}})
    write(rig.workspace / ".codex" / "config.toml", tomli_w.dumps(config))


def notices(client, session, code):
    found = (event.data for event in history(client, session, "notice"))
    return [notice["message"] for notice in found if notice["code"] == code]


def plan(rig, **asked):
    """The options of a new session, and what it would report."""
    options = complete_options(NewSession(shell=rig.env, **asked), str(rig.workspace), load_settings(rig.env))
    user = user_codex(options)
    return options, list(explain_unobeyed(read_layers(user, rig.workspace), user, options, bubblewrap=True))


def with_image(text, content=PNG):
    return [TextPart(text=text), ImagePart(url=f"data:image/png;base64,{base64.b64encode(content).decode()}")]


def read_bundled_models(rig):
    return json.loads(
        subprocess.check_output([find_codex(None), "debug", "models", "--bundled"], env=rig.env)
    )


def test_every_key_of_codexs_config_is_classified(rig):
    frames = [
        {"id": 0, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}},
        {"id": 1, "method": "config/read", "params": {}},
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([find_codex(None), "app-server"], env=rig.env, cwd=rig.home, **pipes) as codex:
        print(*map(json.dumps, frames), sep="\n", file=codex.stdin, flush=True)
        reply = next(frame for frame in map(json.loads, codex.stdout) if frame.get("id") == 1)

    # Codex lists the keys that are not set too.
    assert {name for name in KEYS if "." not in name} == reply["result"]["config"].keys()
    assert [name for name in ENFORCED if KEYS[name].treatment is Treatment.PASSED] == []


def test_every_overridden_setting_is_reported_unless_it_agrees(rig):
    overridden = [name for name, key in KEYS.items() if key.treatment is Treatment.OVERRIDDEN]
    rig.configure_codex(model_provider="openai")
    assert plan(rig)[1] == []
    for name in overridden:
        value = "other"
        for part in reversed(name.split(".")):
            value = {part: value}
        rig.configure_codex(**value)

    assert [message.split()[0] for message in plan(rig)[1]] == [f"`{name}" for name in overridden]


OPEN = {"sandbox_workspace_write": {"network_access": True, "writable_roots": ["~/shared"]}}
CLOSED = {"sandbox_workspace_write": {"network_access": False, "writable_roots": []}}
READING = {"sandbox_mode": "read-only"}
PROFILES = {"permissions": {"look": {"extends": ":read-only"}, "edit": {"extends": ":workspace"}}}


@pytest.mark.parametrize(
    ("own", "repository", "asked", "expected", "reported"),
    [
        ({}, {}, {}, ("workspace-write", False, 0), 0),
        (READING, {}, {}, ("read-only", False, 0), 0),
        (READING | OPEN, {}, {}, ("read-only", False, 0), 0),
        ({}, READING, {}, ("read-only", False, 0), 0),
        (READING, {}, {"permissions": "workspace-write"}, ("workspace-write", False, 0), 1),
        (READING, {"sandbox_mode": "workspace-write"}, {}, ("read-only", False, 0), 1),
        (READING, {"default_permissions": ":workspace"}, {}, ("read-only", False, 0), 1),
        ({"default_permissions": ":read-only"}, {}, {}, ("read-only", False, 0), 0),
        (PROFILES | {"default_permissions": "look"}, {}, {}, ("read-only", False, 0), 1),
        (PROFILES | {"default_permissions": "edit"}, {}, {}, ("workspace-write", False, 0), 1),
        (
            PROFILES | {"default_permissions": "look"},
            {"permissions": {"look": {"extends": ":workspace"}}},
            {},
            ("read-only", False, 0),
            1,
        ),
        ({"sandbox_mode": "danger-full-access"}, {}, {}, ("workspace-write", False, 0), 1),
        ({}, {"sandbox_mode": "danger-full-access"}, {}, ("workspace-write", False, 0), 1),
        (OPEN, {}, {}, ("workspace-write", True, 1), 0),
        (OPEN, {}, {"network": False}, ("workspace-write", False, 1), 1),
        (OPEN, {}, {"confined": True}, ("workspace-write", False, 0), 2),
        (OPEN, CLOSED, {}, ("workspace-write", False, 0), 0),
        ({}, OPEN, {}, ("workspace-write", False, 0), 2),
        (
            {"sandbox_workspace_write": {"writable_roots": ["/no/such"]}},
            {},
            {},
            ("workspace-write", False, 0),
            1,
        ),
    ],
)
def test_the_config_sets_the_sandbox_and_a_repository_only_narrows_it(
    rig, own, repository, asked, expected, reported
):
    (rig.home / "shared").mkdir()
    rig.configure_codex(**own)
    configure_repository(rig, **repository)
    options, messages = plan(rig, **asked)

    assert (options.permissions, options.network, len(options.writable)) == expected
    assert len(messages) == reported, messages


def test_an_untrusted_repository_sets_nothing_and_a_worktree_shares_its_checkouts_trust(rig):
    write(rig.workspace / ".codex" / "config.toml", 'approval_policy = "never"')
    rig.configure_codex(projects={str(rig.home): {"trust_level": "trusted"}})
    assert plan(rig)[0].approvals == "ask"

    configure_repository(rig, approval_policy="never")
    rig.git("add", ".")
    rig.git("commit", "-qm", "Configure")
    rig.git("worktree", "add", "-q", str(rig.root / "other"))
    rig.workspace = rig.root / "other"
    assert plan(rig)[0].approvals == "deny"


def test_run_says_once_what_it_does_not_obey(rig, client):
    rig.configure_codex(sandbox_mode="danger-full-access")
    first = rig.cli("run", "-s", "work", "hello")
    assert '`sandbox_mode = "danger-full-access"` in your Codex config is not obeyed' in first.stderr
    assert "--permissions full-access" in first.stderr

    # This restarts Codex.
    rig.configure_codex(allow_login_shell=True)
    client.run("work", "again")
    assert [text.split()[0] for text in notices(client, "work", "config_not_obeyed")] == [
        "`sandbox_mode",
        "`allow_login_shell",
    ]


def test_a_profile_is_laid_over_the_config_and_can_make_a_session_read_only(rig, client, model):
    write(
        rig.codex_home / "safe.config.toml", 'sandbox_mode = "read-only"\ndeveloper_instructions = "CAREFUL"'
    )
    session = client.create_session(rig.workspace, "work")
    assert rig.cli("run", "-s", "work", "--profile", "safe", "hello").returncode == 0

    assert "CAREFUL" in model.requests[-1].text
    assert (session.permissions, client.session("work").permissions) == ("workspace-write", "read-only")
    assert client.create_session(rig.workspace, profile="safe").permissions == "read-only"
    with refused("codex_config_invalid") as caught:
        client.create_session(rig.workspace, profile="saef")
    assert "saef.config.toml" in caught.value.problem.detail
    with refused("invalid_request"):
        client.create_session(rig.workspace, profile="../safe")

    write(rig.codex_home / "bad.config.toml", "\n\nweb_search = 3")
    with refused("codex_config_invalid") as caught:
        client.create_session(rig.workspace, profile="bad")
    assert "bad.config.toml:3" in caught.value.problem.detail


def test_a_catalogue_is_found_as_codex_finds_it(rig, client):
    catalogue = json.dumps(read_bundled_models(rig))
    for spelling, path in (("models.json", rig.codex_home), ("~/models.json", rig.home)):
        rig.configure_codex(model_catalog_json=spelling)
        with refused("codex_config_invalid") as caught:
            client.create_session(rig.workspace)
        assert str(path / "models.json") in caught.value.problem.detail

        write(path / "models.json", catalogue)
        assert client.run(client.create_session(rig.workspace).id, "hello").status == "completed"


@own_server
@pytest.mark.parametrize("saved", [None, '{"OPENAI_API_KEY": "sk-the-saved-login"}'])
def test_codex_api_key_is_a_login_and_is_stored_nowhere(rig, client, model, saved):
    provider = {"name": "Login", "base_url": model.url, "requires_openai_auth": True}
    rig.configure_codex(model_provider="login", model_providers={"login": provider})
    rig.env["CODEX_API_KEY"] = key = "sk-from-the-variable"
    login = rig.codex_home / "auth.json"
    if saved:
        login.write_text(saved)
    session = rig.client.create_session(rig.workspace).id
    (seen,) = outputs(rig.client, model, session, "env")
    frames = rig.client.frames(session).decode()

    assert model.requests[-1].headers["authorization"] == f"Bearer {key}"
    assert key not in seen
    assert "account/login/start" in frames and key not in frames
    assert not [path for path in (rig.data / "homes").rglob("auth.json") if not path.is_symlink()]
    rig.client.close_session(session)
    assert (login.read_text() if login.exists() else None) == saved


def test_a_keyring_login_is_refused_with_the_way_out(rig):
    rig.configure_codex(model_provider="openai", cli_auth_credentials_store="keyring")
    with refused("not_logged_in") as caught:
        user_codex(Options(shell=rig.env)).require_login()

    assert "keyring" in caught.value.problem.detail
    assert "cli_auth_credentials_store=file login" in caught.value.problem.hint


def test_a_skills_binary_files_arrive_whole(rig, client, model):
    folder = rig.root / "brand"
    write(folder / "SKILL.md", "---\nname: brand\ndescription: Our look\n---\n")
    font = b"\0\1\r\n\0"
    write(folder / "assets" / "logo.png", PNG)
    write(folder / "font.ttf", font)
    assert rig.cli("run", "-s", "work", "--skill", str(folder), "hello").returncode == 0

    (copy,) = (rig.data / "homes").glob("*/skills/brand")
    assert [(copy / name).read_bytes() for name in ("assets/logo.png", "font.ttf")] == [PNG, font]
    assert "Our look" in model.requests[-1].text
    with refused("invalid_request"):
        client.create_session(rig.workspace, skills=[Skill("a", "b", "c", binary_files={"../x": b""})])


def test_skills_and_instructions_that_do_not_reach_the_model_are_reported_once(rig, client, model):
    undescribed = "---\nname: undescribed\n---\nText."
    target = write(rig.home / "elsewhere.md", "---\nname: linked\ndescription: UNSEEN\n---\n")
    for root in (rig.codex_home / "skills", rig.workspace / ".agents" / "skills"):
        write(root / "plain" / "SKILL.md", undescribed)
        write(root / "good" / "SKILL.md", "---\nname: good\ndescription: WELL-MADE\n---\n")
        (root / "linked").mkdir()
        (root / "linked" / "SKILL.md").symlink_to(target)
    write(rig.workspace / "AGENTS.md", "x" * 40_000)
    session = client.create_session(rig.workspace, skills=[Skill("own", undescribed)]).id
    client.run(session, "hello")
    client.run(session, "again", options={"instructions": "This restarts Codex."})

    told = notices(client, session, "input_omitted")
    assert "WELL-MADE" in model.requests[-1].text and "UNSEEN" not in model.requests[-1].text
    counts = {
        word: sum(word in text for text in told) for word in ("AGENTS.md", "/plain", "/linked", "'own'")
    }
    assert (counts, len(told)) == ({"AGENTS.md": 1, "/plain": 2, "/linked": 2, "'own'": 1}, 6), told


def test_an_image_that_does_not_reach_the_model_is_reported(rig, client, model):
    session = client.create_session(rig.workspace).id
    client.run(session, with_image("torn", PNG[:30] + b"x" * 40))
    client.run(session, with_image("whole"))
    (told,) = notices(client, session, "input_omitted")
    assert "could not be processed" in told

    models = [{**entry, "input_modalities": ["text"]} for entry in read_bundled_models(rig)["models"]]
    rig.configure_codex(model_catalog_json=str(write(rig.home / "m.json", json.dumps({"models": models}))))
    client.run(session, with_image("unseen"))
    assert "input_image" not in json.dumps(model.requests[-1].body["input"])
    assert "takes no images" in notices(client, session, "input_omitted")[-1]


@pytest.mark.parametrize(
    "complaint",
    [
        "The image data you provided does not represent a valid image.",
        "Invalid 'input[3].content[1].image_url'",
    ],
)
def test_a_rejected_image_fails_only_its_own_turn(rig, client, model, complaint):
    def count_images():
        return json.dumps(model.requests[-1].body["input"]).count('"input_image"')

    model.script(say("A dot."), http_error(400, complaint))
    session = client.create_session(rig.workspace).id
    client.run(session, with_image("accepted"))
    rejected = client.run(session, with_image("rejected"))
    assert (rejected.error.code, count_images()) == ("provider_rejected", 2)
    assert "image" in rejected.error.hint

    assert client.run(session, "go on").status == "completed"
    assert count_images() == 1 and "A dot." in model.requests[-1].text


@pytest.mark.parametrize(
    "requirements",
    [
        'allowed_sandbox_modes = ["read-only"]',
        'default_permissions = ":read-only"\nallowed_permission_profiles = {":read-only" = true}',
    ],
)
def test_an_organizations_refusal_is_not_blamed_on_the_users_file(chatgpt, rig, client, requirements):
    chatgpt.account.plan = "enterprise"
    chatgpt.account.requirements = requirements
    chatgpt.log_in(rig.codex_home)
    error = client.run(client.create_session(rig.workspace).id, "hello").error

    assert error.code == "codex_policy_refused"
    assert "config.toml" not in error.detail and "FileSystemSandboxEntry" not in error.detail
