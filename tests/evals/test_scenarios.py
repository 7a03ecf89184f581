"""Reading scenario files."""

import re
from typing import get_args

import pytest
from evals.benches import COUNT, evaluate, shell_of, suite
from support import ROOT, refused

from turnkeeper.evals.plan import Request, make_plan
from turnkeeper.evals.reporting.compare import find_differences
from turnkeeper.evals.scoring.violations import Code
from turnkeeper.evals.suite import load_suites
from turnkeeper.evals.trial_dirs import TrialDirs

DOCS = ROOT / "docs"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("task = \n", "line 1"),
        ("version = 2" + COUNT, "version"),
        ("expect.anwser = 1" + COUNT, "anwser"),
        ('task = "Do it."\n[expect]', "checks nothing"),
        (COUNT.replace("state.coins = 41", 'state.coins = "many"'), "coins"),
        (COUNT.replace("expect.answer = 41", 'expect.answer = ""'), "not blank"),
        (COUNT.replace("Till", "Till2"), "Till2"),
        (COUNT.replace("till.py", "gone.py"), "gone.py"),
        (COUNT + 'faults = [{ tool = "cuont", kind = "fail" }]', "cuont"),
        (COUNT + 'expect.calls = [{ tool = "ad", max = 0 }]', "'ad'"),
        (COUNT + 'expect.calls = [{ tool = "add", request.conis = 1, max = 0 }]', "conis"),
        (COUNT + 'expect.calls = [{ tool = "add", observed = "(" }]', "regular expression"),
        (COUNT + 'expect.state = [{ path = "notes.a", absent = true }]', "notes.a"),
        (COUNT + 'expect.state = [{ path = "coins" }]', "needs"),
        (COUNT + 'files."../out" = "x"', "inside the workspace"),
        (COUNT + 'repository = "gone"', "not a folder"),
        (COUNT + 'repository = "."', "own folder"),
        (COUNT + 'expect.files = [{ path = "a", absent = true, contains = "x" }]', "no content"),
        (COUNT + 'skills = ["gone"]', "SKILL.md"),
        (COUNT + 'scripts.x.steps = [{ say = "a", shell = "b" }]', "exactly one"),
        (COUNT + 'scripts.x.steps = [{ say = "a", after = "never" }]', "never"),
    ],
    ids=lambda value: value if len(value) < 25 else "",
)
def test_a_flawed_scenario_is_refused_with_its_file_and_the_cause(tmp_path, text, words):
    with refused("scenario_invalid") as caught:
        load_suites([str(suite(tmp_path, flawed=text))])

    assert "flawed.toml" in str(caught.value) and words in str(caught.value)


def test_a_scenarios_hash_follows_its_world_and_not_its_scripts_or_its_layout(tmp_path):
    def digest(text, world=""):
        folder = suite(tmp_path, count=text)
        (folder / "till.py").write_text((folder / "till.py").read_text() + world)
        return load_suites([str(folder)])[0].digest

    assert digest(COUNT) == digest("\ufeff# A note\r\n" + COUNT + "scripts.other.steps = []")
    assert (
        len({digest(COUNT), digest(COUNT.replace("coins = 41", "coins = 42")), digest(COUNT, "# New")}) == 3
    )


def test_a_file_that_a_setting_names_is_found_beside_the_scenario_and_hashed(tmp_path):
    folder = suite(tmp_path, count='codex.model_instructions_file = "brief.md"' + COUNT)

    def planned(text):
        (folder / "brief.md").write_text(text)
        request = Request(suites=[str(folder)], output=tmp_path / "out", scripted="good")
        return make_plan(request, shell_of(tmp_path))

    short, kind = planned("Be short."), planned("Be kind.")
    assert short.configs["count"] == {"model_instructions_file": str(folder / "brief.md")}
    assert [*find_differences(short.setup, kind.setup)] == ["config"]


def test_a_date_in_a_scenario_is_its_text(tmp_path):
    (case,) = load_suites([str(suite(tmp_path, count=COUNT.replace("answer = 41", "answer = 2026-02-03")))])
    assert case.scenario.expect.answer == case.scenario.scripts["good"].steps[-1].answer == "2026-02-03"


def test_a_project_that_holds_its_scenarios_is_copied_without_them(tmp_path):
    folder = suite(tmp_path / "project", count='repository = ".."' + COUNT)
    (tmp_path / "project/main.py").touch()

    (dirs := TrialDirs(tmp_path / "trial")).configure_for_session(*load_suites([str(folder)]))

    assert sorted(path.name for path in dirs.workspace.iterdir()) == [".git", "main.py"]


def test_the_manuals_first_scenario_is_short_and_passes(tmp_path):
    blocks = re.findall(r"```\w+\n# (shelf/\S+)\n(.*?)```", (DOCS / "evaluations.md").read_text(), re.DOTALL)
    (tmp_path / "shelf").mkdir()
    for name, text in blocks:
        (tmp_path / name).write_text(text)

    assert sum(text.count("\n") for _, text in blocks) < 30
    assert evaluate(tmp_path, tmp_path / "shelf", scripted="good").succeeded


def test_the_manual_explains_every_violation():
    manual = (DOCS / "reference" / "codes.md").read_text()
    assert [code for part in get_args(Code) for code in get_args(part) if f"`{code}`" not in manual] == []
