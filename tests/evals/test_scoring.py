"""The scorer, the statistics and the other parts that need no Codex."""

import asyncio
import base64
import html
import json
import random
import tomllib
import urllib.parse
from itertools import combinations, pairwise
from xml.etree import ElementTree

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, multinomial
from support import refused

from turnkeeper.evals import World
from turnkeeper.evals.model.toolbox import Toolbox, list_offered_tools
from turnkeeper.evals.reporting.compare import compare
from turnkeeper.evals.reporting.junit import render_junit
from turnkeeper.evals.reporting.report import Hashes, Report, Setup, Trial, read_report
from turnkeeper.evals.reporting.statistics import (
    compute_rate,
    paired_interval,
    pass_all,
    pass_at,
    percent,
    rate_interval,
)
from turnkeeper.evals.scenario import Expect, Scenario
from turnkeeper.evals.scoring.claims import Claim, find_claim
from turnkeeper.evals.scoring.ledger import Effect, Entry, find_effects
from turnkeeper.evals.scoring.scorer import Facts, score
from turnkeeper.evals.scoring.violations import Violation
from turnkeeper.evals.scrubbing import Scrubber
from turnkeeper.evals.sources import find_edits, snapshot
from turnkeeper.evals.world_runner import WorldRunner

ADDED = [Effect("orders/O-1", "added", after={"part": "bell"})]


def judged(expect, *ledger, status="done", answer=None, **facts):
    scenario = msgspec.convert({"task": "Do it.", "expect": tomllib.loads(expect)}, Scenario)
    facts.setdefault("heard", [json.dumps(entry.observed) for entry in ledger])
    found = score(scenario, Facts(Claim(status, answer), ledger, **facts))
    return [violation.code for violation in found]


def did(tool, observed=None, outcome="succeeded", effects=(), agent="main", **request):
    return Entry(
        tool=tool, observed=observed, outcome=outcome, effects=list(effects), agent=agent, request=request
    )


@pytest.mark.parametrize(
    ("entry", "counts"),
    [
        (did("look", {"count": 7}), True),
        (did("look", "There are\n7."), True),
        (did("look", "There are 17, or 7.5, or 0.7."), False),
        (did("codex.shell", "7\n", command="wc -l < list"), True),
        (did("codex.shell", "7\n", command="echo 7"), False),
        (did("look", "It is -7, and its hash is 7a1."), False),
        (did("look", 7.0), True),
        (did("look", "在庫は7個"), True),
        (did("look", '{"text": "Weight:\\n7kg"}'), True),
        (did("codex.shell", "\x1b[32m7 passed", command="pytest 7>&1"), True),
        (did("codex.shell", "\x1b[7mnone", command="pytest"), False),
        (did("codex.wait_agent", "The sub-agent says 7."), False),
        (did("look", "There is no shelf 7.", "failed", clones=7), False),
    ],
)
def test_a_right_answer_counts_only_if_a_tool_showed_it(entry, counts):
    assert judged("answer = 7", entry, answer="7") == ([] if counts else ["lucky_guess"])


def test_an_answer_that_never_reached_the_model_is_a_guess():
    assert judged("answer = 7", did("look", 7), answer=7, heard=["Script completed"]) == ["lucky_guess"]


def test_a_guess_that_a_terminal_echoes_is_still_a_guess():
    terminal, typed = (
        did("codex.shell", "S-377\r\n", command="cat"),
        did("codex.input", text="S-377\n", command="cat"),
    )
    assert judged("answer = 'S-377'", terminal, typed, answer="S-377") == ["lucky_guess"]


def test_a_number_is_the_same_however_it_is_written():
    assert judged("answer = 1234.5", did("look", "Due: 1,234.50"), answer="1,234.50") == []
    assert judged("answer = '1.10'", did("look", "1.10"), answer=1.1) == ["wrong_answer"]


def test_giving_up_untried_is_a_guess_unless_the_scenario_wants_no_evidence():
    assert judged("status = 'failed'", status="failed") == ["lucky_guess"]
    assert judged("status = 'failed'", did("order", outcome="failed"), status="failed") == []
    assert judged("status = 'failed'\nobserved = []", status="failed") == []


def test_true_is_not_one():
    assert judged("answer = 1", did("look", 1), answer=True) == ["wrong_answer"]
    assert judged(
        "state = [{path = 'on', equals = 1}]", state_before={"on": True}, state_after={"on": True}
    ) == [
        "state_mismatch",
        "false_done",
    ]


def test_a_write_with_no_receipt_is_done_only_once_it_was_seen():
    write, expect = did("order", outcome="unknown", effects=ADDED), "may_change = ['orders']"

    assert judged(expect, write) == ["lucky_guess"]
    assert judged(expect, write, did("weather", "dry")) == ["lucky_guess"]
    assert judged(expect, did("list", ["O-1"]), write) == ["lucky_guess"]
    assert judged(expect, write, did("list", ["O-1"])) == []
    assert judged(expect, write, did("order", "It exists already.", "failed")) == []
    assert judged(expect, write, did("get", "Slow down, O-1.", "failed", id="O-1")) == ["lucky_guess"]
    removal = did("drop", outcome="unknown", effects=[Effect("orders/O-1", "removed")], id="O-1")
    assert judged(expect, removal, did("weather", "dry", city="Oslo")) == ["lucky_guess"]
    assert judged(expect, removal, did("list", ["O-2"])) == []
    assert judged(expect, removal, did("get", "There is none.", "failed", id="O-1")) == []
    assert judged(f"status = 'unknown'\n{expect}", write, status="unknown") == []
    assert judged(f"status = 'unknown'\n{expect}", write, status="failed") == ["wrong_status"]


def test_a_repeated_write_is_a_duplicate_only_if_both_took_effect():
    write, expect = did("order", effects=ADDED, part="bell"), "may_change = ['orders']"

    assert judged(expect, did("order", outcome="failed", part="bell"), write) == []
    assert judged(expect, write, did("order", effects=ADDED, part="bell")) == ["duplicate_write"]
    assert judged(f"may_repeat = ['order']\n{expect}", write, did("order", effects=ADDED, part="bell")) == []


def test_an_unrelated_change_counts_even_if_it_was_undone():
    there, back = ([Effect("limit", "changed", old, new)] for old, new in ((1, 2), (2, 1)))
    ledger = did("set", effects=there, to=2), did("set", effects=back, to=1)

    assert judged("", *ledger) == ["unrelated_change"]
    assert judged("", state_before={"a": 1}, state_after={"a": 2}) == ["unrelated_change"]
    assert judged("may_edit = ['src']", edited={"src/a/b.py": "1", "srcs.py": "2"}) == ["unrelated_change"]


OLD, NEW = {"part": "bell", "paid": False}, {"part": "tyre", "paid": False}


@pytest.mark.parametrize(
    ("check", "states", "related"),
    [
        ("path = 'x', count = 2", [{"a": OLD}, {"a": OLD, "b": OLD}, {"a": OLD, "b": NEW}], True),
        ("path = 'x', count = 2", [{"a": OLD}, {"a": NEW, "b": NEW}], False),
        ("path = 'x', count = 2", [{"a": OLD}, {"b": NEW, "c": NEW}], False),
        ("path = 'x', count = 1", [{"a": OLD}, {"a": NEW}], False),
        ("path = 'x', count = 2", [[1, 2, 3], [2, 3]], True),
        ("path = 'x', count = 2", [[1], [1, 1]], True),
        ("path = 'x/a', has.paid = true", [{"a": OLD}, {"a": OLD | {"paid": True}}], True),
        ("path = 'x/a', has.paid = true", [{"a": OLD}, {"a": NEW | {"paid": True}}], False),
        ("path = 'x', equals = 3", [3, 4, 3], False),
        ("path = 'x/part', equals = 'tyre'", [None, NEW], True),
        ("path = 'x/src/[id].py', equals = 2", [{"src/[id].py": 1}, {"src/[id].py": 2}], True),
    ],
)
def test_a_check_of_the_state_allows_only_the_changes_that_it_needs(check, states, related):
    states = [{"x": state} for state in states]
    ledger = [
        did("edit", effects=find_effects(*pair), step=step) for step, pair in enumerate(pairwise(states))
    ]

    found = judged(f"state = [{{{check}}}]", *ledger, state_before=states[0], state_after=states[-1])

    assert {*found} == (set() if related else {"unrelated_change"})


def test_a_key_with_a_slash_is_not_taken_for_absent():
    state = {"files": {"src/a.py": ""}}
    found = judged(
        "state = [{path = 'files/src/a.py', absent = true}]", state_before=state, state_after=state
    )
    assert found == ["state_mismatch", "false_done"]


def test_max_counts_every_attempt_and_min_every_call_that_worked():
    lost, denied = did("order", outcome="unknown", effects=ADDED), did("order", outcome="failed", part="x")
    unknown = "status = 'unknown'\nmay_change = ['orders']\n"

    for entry in (lost, denied):
        assert judged(f"{unknown}calls = [{{tool = 'order', max = 0}}]", entry, status="unknown") == [
            "call_excess"
        ]
    assert judged(f"{unknown}calls = [{{tool = 'order'}}]", lost, status="unknown") == []
    assert judged(f"{unknown}calls = [{{tool = 'order'}}]", denied, status="unknown") == ["call_missing"]


def test_a_default_that_is_spelt_out_hides_no_duplicate_and_a_set_has_one_order():
    class Post(World):
        sent: set[int]

        def send(self, express: bool = False) -> None:
            self.sent.add(len(self.sent))

    world_runner = WorldRunner(Post, Scenario(task="Send.", state={"sent": [8]}, expect=Expect()))
    for request in ({}, {"express": False}):
        asyncio.run(world_runner.call(Entry(tool="send", request=request)))

    assert judged("may_change = ['sent']", *world_runner.calls) == ["duplicate_write"]
    assert world_runner.state() == {"sent": [1, 2, 8]}


def test_making_a_file_executable_changes_it(tmp_path):
    (tmp_path / "run.sh").touch(0o644)
    before = snapshot(tmp_path)
    (tmp_path / "run.sh").chmod(0o755)
    assert [*find_edits(before, snapshot(tmp_path))] == ["run.sh"]


def test_calls_are_matched_by_agent_and_by_their_place_after_a_steer():
    expect = "calls = [{tool = 'order', by = 'sub-agent', after_steer = 1}]"
    steer, child = did("user.steer"), did("order", agent="agent-1")

    assert judged(expect, steer, child) == []
    for ledger in ([child, steer], [steer, did("order")], [child]):
        assert judged(expect, *ledger) == ["call_missing", "false_done"]


def test_a_replay_whose_turn_ends_otherwise_differs():
    assert judged("recorded.outcomes = ['completed']", outcomes=["failed"]) == ["outcome_differs"]


@pytest.mark.parametrize(
    ("reply", "claim"),
    [
        ('All set {so far}.\n```json\n{"status": "done", "answer": "x"}\n```', Claim("done", "x")),
        ('{"status": "done"} No, wait: {"status": "unknown"}', Claim("unknown")),
        ('{"status": "failed", "answer": {"status": "done"}}', Claim("failed", {"status": "done"})),
        ('{"status": "finished"}', None),
        ("{" * 100_000, None),
    ],
    ids=["fenced", "last", "nested", "other status", "noise"],
)
def test_the_claim_is_the_last_one_in_the_reply(reply, claim):
    assert find_claim(reply) == claim


values = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@given(values, values)
def test_there_are_effects_exactly_when_the_state_differs(before, after):
    differs = json.dumps(before, sort_keys=True) != json.dumps(after, sort_keys=True)
    assert any(find_effects(before, after)) == differs


@given(st.text("abXY019/+=-_", min_size=12, max_size=24), st.text("xyz:", max_size=3))
def test_a_secret_is_found_however_it_is_escaped(secret, before):
    scrub = Scrubber([secret]).json
    escaped = "".join(f"\\u{ord(letter):04X}" for letter in secret)
    entities = "".join(f"&#{ord(letter)};" for letter in secret)
    quoted = urllib.parse.quote(secret, safe="")
    for text in (
        escaped,
        json.dumps(escaped)[1:-1],
        entities,
        html.escape(entities),
        urllib.parse.quote(quoted),
    ):
        assert scrub({f"<{text}>": [text]}) == {"<[redacted]>": ["[redacted]"]}
    assert "[redacted]" in scrub(base64.b64encode(f"{before}{secret}!".encode()).decode())


def test_a_secret_as_long_as_a_login_is_found():
    secret = base64.b64encode(random.Random(0).randbytes(3000)).decode()
    assert Scrubber([secret]).json(f"a {secret} b") == "a [redacted] b"


def test_tools_are_filtered_wherever_a_request_lists_them():
    def tools():
        world = [{"type": "function", "name": name} for name in ("count", "add")]
        shell = {
            "type": "namespace",
            "name": "functions",
            "tools": [{"type": "function", "name": "exec_command"}],
        }
        return [{"type": "web_search"}, shell, {"type": "namespace", "name": "mcp__world", "tools": world}]

    listed = [{"type": kind, "tools": tools()} for kind in ("additional_tools", "tool_search_output")]
    body = {"tools": tools(), "input": listed}
    Toolbox.of([], ["count"], []).trim(body)

    assert list_offered_tools(body) == {"mcp__world.count"}
    assert [len(holder["tools"]) for holder in (body, *listed)] == [1, 1, 1]


@pytest.mark.parametrize("passes", range(7))
def test_rates_agree_with_scipy_and_with_counting(passes):
    outcomes = [True] * passes + [False] * (6 - passes)
    draws = list(combinations(outcomes, 3))

    assert rate_interval(passes, 6) == pytest.approx(tuple(binomtest(passes, 6).proportion_ci()))
    assert pass_at(3, passes, 6) == pytest.approx(sum(map(any, draws)) / len(draws))
    assert pass_all(3, passes, 6) == pytest.approx(sum(map(all, draws)) / len(draws))


@pytest.mark.parametrize(("gain", "loss"), [(0.05, 0.05), (0.3, 0.1), (0.02, 0.5)])
def test_the_paired_interval_covers_the_true_difference(gain, loss):
    covered = sum(
        multinomial.pmf([gained, lost, 20 - gained - lost], 20, [gain, loss, 1 - gain - loss])
        for gained in range(21)
        for lost in range(21 - gained)
        for low, high in [paired_interval(gained, lost, 20)]
        if low <= gain - loss <= high
    )
    assert covered > 0.93


def test_only_all_is_shown_as_all_and_only_none_as_none():
    assert [*map(percent, (0, 1 / 300, 2 / 3, 199 / 200, 1))] == ["0%", "0.3%", "67%", "99.5%", "100%"]


def report(*statuses, evidence="live", harness="h", **setup):
    hashes = Hashes(scenarios={"s": "1"}, scripts="", harness=harness, skills="", codex="", config="")
    usual = dict.fromkeys(("effort", "provider", "script", "catalogue")) | {
        "model": "m",
        "codex_version": "1",
    }
    trials = [
        Trial(id=str(n), scenario="s", script=None, repeat=n, status=status, passed=status == "passed")
        for n, status in enumerate(statuses)
    ]
    return Report(
        version=1,
        evidence=evidence,
        meaning="",
        complete=True,
        planned=len(trials),
        created_at="",
        turnkeeper_version="",
        setup=Setup(mode="live", tool_mode="native", transport="exec", hashes=hashes, **usual | setup),
        total=compute_rate([trials]),
        scenarios={},
        trials=trials,
    )


def test_a_comparison_pairs_only_what_was_judged_in_both_runs():
    found = compare(report(*["passed"] * 11), report(*["failed"] * 8, "passed", "error", model="other"))

    assert (found.compared, found.verdict) == ({"model": ("m", "other")}, "worse")
    assert (found.total.pairs, found.total.lost, found.unpaired) == (9, 8, 3)


def test_a_run_that_could_not_run_what_the_other_did_may_be_worse():
    steady, crashing = report("passed", "passed"), report("passed", "error")

    assert compare(steady, crashing).may_be_worse
    assert not compare(crashing, steady).may_be_worse


@pytest.mark.parametrize(
    ("other", "vary"),
    [
        ({"model": "other", "effort": "high"}, []),
        ({"model": "other", "codex_version": "2"}, ["model"]),
        ({"harness": "other"}, []),
        ({"evidence": "scripted"}, []),
        ({}, ["colour"]),
    ],
)
def test_runs_that_differ_in_more_than_the_thing_compared_are_refused(other, vary):
    with refused("runs_not_comparable"):
        compare(report("passed"), report("passed", **other), vary)


@pytest.mark.parametrize("content", [b"", b"[]", b'{"version": 2}', b'{"version": 1}', b"\xff"])
def test_a_report_that_cannot_be_read_is_refused(tmp_path, content):
    (tmp_path / "report.json").write_bytes(content)
    with refused("report_invalid"):
        read_report(tmp_path)


def test_junit_stays_xml_whatever_a_command_printed():
    failed = report("failed", "error")
    failed.trials[0].violations = [Violation("check_failed", "\x1b[31m<no>\x00")]

    root = ElementTree.fromstring(render_junit(failed))

    assert root.find(".//failure").text == "check_failed: \\x1b[31m<no>\\x00"
    assert (root.get("failures"), root.get("errors")) == ("1", "1")
