"""The scorer, the statistics and the other parts that need no Codex."""

import base64
import html
import json
import random
import tomllib
import urllib.parse
from itertools import combinations
from xml.etree import ElementTree

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, multinomial
from support import refused

from turnkeeper.evals.claims import Claim, claim_in
from turnkeeper.evals.compare import compare
from turnkeeper.evals.junit import junit_xml
from turnkeeper.evals.ledger import Effect, Entry, effects
from turnkeeper.evals.report import Hashes, Report, Setup, Trial, read_report
from turnkeeper.evals.scenario import Scenario
from turnkeeper.evals.scorer import Facts, score
from turnkeeper.evals.scrubbing import Scrubber
from turnkeeper.evals.statistics import paired_interval, pass_all, pass_at, rate_interval, rate_of
from turnkeeper.evals.toolbox import Toolbox, offered
from turnkeeper.evals.violations import Violation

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
        (did("look", "There is no shelf 7.", "failed", shelf=7), False),
    ],
)
def test_a_right_answer_counts_only_if_a_tool_showed_it(entry, counts):
    assert judged("answer = 7", entry, answer="7") == ([] if counts else ["lucky_guess"])


def test_an_answer_that_never_reached_the_model_is_a_guess():
    assert judged("answer = 7", did("look", 7), answer=7, heard=["Script completed"]) == ["lucky_guess"]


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
    assert claim_in(reply) == claim


values = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@given(values, values)
def test_there_are_effects_exactly_when_the_state_differs(before, after):
    differs = json.dumps(before, sort_keys=True) != json.dumps(after, sort_keys=True)
    assert any(effects(before, after)) == differs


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

    assert offered(body) == {"mcp__world.count"}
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
        total=rate_of([trials]),
        scenarios={},
        trials=trials,
    )


def test_a_comparison_pairs_only_what_was_judged_in_both_runs():
    found = compare(report(*["passed"] * 11), report(*["failed"] * 8, "passed", "error", model="other"))

    assert (found.compared, found.verdict) == ({"model": ("m", "other")}, "worse")
    assert (found.total.pairs, found.total.lost, found.unpaired) == (9, 8, 3)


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

    root = ElementTree.fromstring(junit_xml(failed))

    assert root.find(".//failure").text == "check_failed: \\x1b[31m<no>\\x00"
    assert (root.get("failures"), root.get("errors")) == ("1", "1")
