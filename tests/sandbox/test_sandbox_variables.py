"""Which of a caller's variables go inside."""

import pytest

from turnkeeper.redaction import Redactor
from turnkeeper.sandbox.environment import VariableRule, choose_variables

ORDINARY = {
    "PATH": "/usr/bin",
    "JAVA_HOME": "/opt/java",
    "PYTHONPATH": "src",
    "GIT_AUTHOR_NAME": "A",
    "TOKENIZERS_PARALLELISM": "false",
    "GIT_REMOTE": "ssh://git@forge.test/a",
}


def choose(offered, **rule):
    return choose_variables(offered, VariableRule(**rule), Redactor(["known-to-be-secret"]))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(
            (name, "x")
            for name in ("GITHUB_TOKEN", "aws_secret_access_key", "PGPASSWORD", "MYSQL_PWD", "APIKEY")
        ),
        ("DATABASE_URL", "postgres://me:hunter2@db.test/a"),
        ("MAVEN_OPTS", "-Dhttp.proxyPassword=hunter2"),
        ("INNOCENT", "ghp_" + "a" * 36),
        ("COPY", "it is known-to-be-secret"),
    ],
)
def test_a_secret_is_withheld_and_named(name, value):
    chosen = choose({**ORDINARY, name: value})
    assert (chosen.values, chosen.withheld) == (ORDINARY, (name,))


def test_what_describes_the_callers_desktop_is_dropped_without_a_word():
    chosen = choose({"SSH_AUTH_SOCK": "/run/a", "PWD": "/a", "TMPDIR": "/a", "TURNKEEPER_HOME": "/a"})
    assert (chosen.values, chosen.withheld) == ({}, ())


@pytest.mark.parametrize(
    ("rule", "names"),
    [
        ({"inherit": "core"}, {"PATH"}),
        ({"inherit": "none", "set": {"MY_TOKEN": "given"}}, {"MY_TOKEN"}),
        ({"exclude": ("git_*", "*TOKEN*")}, {"PATH", "JAVA_HOME", "PYTHONPATH"}),
        ({"include_only": ("*PATH",), "set": {"OTHER": "1"}}, {"PATH", "PYTHONPATH"}),
    ],
)
def test_the_users_rule_applies(rule, names):
    chosen = choose({**ORDINARY, "MY_TOKEN": "x"}, **rule)
    assert (set(chosen.values), chosen.withheld) == (names, ())
