"""The console's logic, with no server."""

import re
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnkeeper.api import payloads as p
from turnkeeper.api.events import Event, format_timestamp
from turnkeeper.api.sessions import Runner, Turn
from turnkeeper.server.console import diffs, markup
from turnkeeper.server.console.templating import environment
from turnkeeper.server.console.timeline import Tracer

PIECES = [
    *("<script>", "<img src=x onerror=y>", "<!--", "&lt;", '"', "'", "\n", "\n\n", " ", "`", "\n```", "html"),
    *(
        "[a](",
        "![a](",
        ")",
        "javascript:x",
        "JaVa&#115;cript:x",
        "data:image/png;base64,",
        "//host",
        "https://h",
    ),
    *("<", ">", "[a]: ", "[a]", "|a|\n|-:|\n", "\u202e", "\x1b[2J", "\r"),
]
TAGS = {"p", "a", "code", "pre", "span", "em", "strong", "blockquote", "br", "hr", "ul", "li", "h1", "h2"}
TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}
TITLED = [{"const": "r", "title": "Red"}, {"const": "g", "title": "Green"}]


class Inspector(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert tag in TAGS
        assert dict(attributes).keys() <= {"href", "rel", "target", "title", "class"}
        assert dict(attributes).get("href", "https://").startswith("https://")


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_markdown_gives_only_harmless_tags_and_links_to_the_web(text):
    html = markup.markdown(text)
    Inspector().feed(html)
    assert not {"\u202e", "\x1b"} & set(html)


def test_markdown_links_to_the_web_but_only_names_a_file_and_never_loads_an_image():
    html = markup.markdown("[docs](https://h/) [a.py](/src/a.py:3) ![logo](https://h/a.png)")
    assert '<a href="https://h/" rel="noreferrer" target="_blank">docs</a>' in html
    assert '<a title="/src/a.py:3">a.py</a>' in html
    assert "<img" not in html


def test_markdown_keeps_every_line_in_view_and_cannot_be_made_to_swell():
    assert "one<br>\ntwo" in markup.markdown("one\ntwo")
    assert markup.markdown("[a]: https://h/hidden\n\n[a] [a]").count("hidden") == 1
    head = "|a" * 200 + "|\n" + "|-" * 200 + "|\n"
    assert markup.fits_markdown(head + "x\n" * 10)
    assert not markup.fits_markdown(head + "x\n" * 300)


def test_an_added_line_stays_one_line_whatever_it_holds():
    change = {"path": "/w/a", "kind": "update", "diff": "@@ -0,0 +1 @@\r\n+a\f-b\u2028c\r\n"}
    assert [line.kind for line in diffs.parse_change(change, "/w").lines()] == ["hunk", "added"]


@pytest.mark.parametrize(
    "schema",
    [
        {"enum": ["r", "g"], "enumNames": ["Red", "Green"], "default": "g"},
        {"oneOf": TITLED, "default": "g"},
        {"type": "array", "items": {"anyOf": TITLED}, "default": ["g"]},
    ],
)
def test_a_form_offers_its_choices_by_name_however_mcp_lists_them(schema):
    html = environment.get_template("views/approval.html").module.field("id", "colour", schema, True)
    options = re.findall(r'<option value="&#34;(.)&#34;" (\w*)>(\w+)', html)
    assert options == [("r", "", "Red"), ("g", "selected", "Green")]
    assert ("multiple" in html) == ("items" in schema)


def test_git_s_diff_is_read_into_files_with_numbered_lines(rig):
    folder = rig.workspace
    (folder / "a b.sql").write_bytes(b"-- one\r\n@@ two\r\nthree")
    (folder / "tool").write_text("#!/bin/sh\n")
    rig.git("add", ".")
    rig.git("commit", "-m", "Before")
    (folder / "a b.sql").write_bytes(b"@@ two\r\ndiff --git a/x b/x\r\nthree")
    (folder / "image.png").write_bytes(b"\0\1")
    (folder / "tool").chmod(0o755)
    (folder / "说明.md").write_text("<b>\n")
    rig.git("mv", "README.md", "docs.md")
    rig.git("add", ".")

    files = diffs.parse_patch(rig.git("-c", "core.quotePath=false", "diff", "--cached"))

    assert [(file.path, file.note, file.count("+"), file.count("-")) for file in files] == [
        ("a b.sql", "", 1, 1),
        ("docs.md", "renamed from README.md", 0, 0),
        ("image.png", "new file, binary", 0, 0),
        ("tool", "mode changed", 0, 0),
        ("说明.md", "new file", 1, 0),
    ]
    assert [(line.kind, line.old, line.new, line.html.striptags()) for line in files[0].lines()][1:5] == [
        ("removed", 1, None, "-- one"),
        ("context", 2, 1, "@@ two"),
        ("added", None, 2, "diff --git a/x b/x"),
        ("context", 3, 3, "three"),
    ]


def test_each_second_of_a_turn_is_counted_once():
    codex = Runner("codex")
    asked = {"session_id": "s", "turn_id": "t", "kind": "command", "summary": "Run make"}
    script = [
        (0, p.TurnQueued(number=1, kind="prompt", runner=codex)),
        (1, p.TurnStarted(1, codex)),
        (5, p.ToolStarted("a", "command", "make")),
        (5, p.ApprovalRequested(id="ap", command="make", needs_person=True, **asked)),
        (15, p.ApprovalResolved("ap")),
        (16, p.ToolStarted("b", "command", "beside it")),
        (18, p.ToolCompleted("a", "command", "make")),
        (19, p.ToolCompleted("b", "command", "beside it")),
        (20, p.Retrying("busy", message="once")),
        (22, p.Retrying("busy", message="twice")),
        (25, p.MessageDelta("m", "hi")),
        (28, p.ToolStarted("c", "command", "never ends")),
    ]
    tracer = Tracer()
    for seq, (second, payload) in enumerate(script, 1):
        tracer.see(Event(seq, "s", "t", payload.event_type, format_timestamp(second), payload.to_data()))
    times = {
        "created_at": format_timestamp(0),
        "started_at": format_timestamp(1),
        "ended_at": format_timestamp(30),
    }
    identity = {"id": "t", "session_id": "s", "number": 1, "seq": 1, "trace_id": None}
    turn = Turn(kind="prompt", status="lost", input="", runner=Runner("codex"), **identity, **times)

    timeline = tracer.timeline(turn, agent_began=3, now=99)

    expected = {"queue": 1, "limit": 0, "start": 2, "approval": 10, "tool": 6, "retry": 5, "model": 6}
    assert (timeline.totals, timeline.length) == (pytest.approx(expected), 30)
    assert [(span.label, span.length) for span in timeline.longest(2)] == [("make", 13), ("make", 10)]
