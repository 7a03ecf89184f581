from pathlib import Path

import pytest

from turnkeeper.codex.provider import build_headers, find_key
from turnkeeper.codex.user_config import UserCodex

LOGIN = b'{"OPENAI_API_KEY": "stored"}'


def user(provider, shell):
    return UserCodex(Path(), {"model_provider": "own", "model_providers": {"own": provider}}, shell, LOGIN)


@pytest.mark.parametrize(
    ("provider", "shell", "key"),
    [
        ({"env_key": "KEY", "experimental_bearer_token": "token"}, {"KEY": "named"}, "named"),
        ({"env_key": "KEY", "experimental_bearer_token": "token"}, {}, None),
        ({"requires_openai_auth": True, "experimental_bearer_token": "token"}, {}, "token"),
        ({"requires_openai_auth": True}, {"CODEX_API_KEY": "codex", "OPENAI_API_KEY": "openai"}, "codex"),
        ({"requires_openai_auth": True}, {}, "stored"),
        ({}, {"OPENAI_API_KEY": "not for this provider"}, ""),
    ],
)
def test_the_providers_own_key_outranks_the_login(provider, shell, key):
    assert find_key(user(provider, shell)) == key


def test_a_blank_variable_sends_no_header_and_the_key_replaces_one_in_any_case():
    provider = {
        "http_headers": {"Authorization": "old", "X-Team": "fixed"},
        "env_http_headers": {"X-Team": "BLANK", "X-Project": "PROJECT"},
    }
    headers = build_headers(user(provider, {"BLANK": " ", "PROJECT": "p"}), "key")
    assert headers == {"authorization": "Bearer key", "x-team": "fixed", "x-project": "p"}
