"""Reading declarations, and matching messages to them. No server runs."""

import pytest
from actions.service import SHOP, declare
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, refused

from turnkeeper.actions import routing
from turnkeeper.actions.declaration import Parameter
from turnkeeper.actions.environment import list_declared_variables
from turnkeeper.actions.library import find, load_granted_actions, read_file
from turnkeeper.actions.phrases import Phrase, tokenize_sentence
from turnkeeper.settings import Settings

LAB = list(read_file(ROOT / "examples/lab/actions/lab.toml").values())
WRITE_TRUE = ("lab.do_write", {"channel": "DO1", "value": True})
WRITE_FALSE = ("lab.do_write", {"channel": "DO1", "value": False})
READ = ("lab.di_read", {"channel": "DI1"})
COMMANDS = {
    "set DO1 to true": [WRITE_TRUE],
    "  Please SET do1 to False.\r\n": [WRITE_FALSE],
    "turn off DO1!": [WRITE_FALSE],
    "把 DO1 置为 true，然后读取 DI1": [WRITE_TRUE, READ],
    "请将ＤＯ１设为低电平,再读DI1的值。": [WRITE_FALSE, READ],
    "read DI1, and then set DO1 to high and read DI1": [READ, WRITE_TRUE, READ],
    "查看实验室的状态": [("lab.status", {})],
}


def commands(message, actions=LAB):
    routed = routing.match_actions(actions, message)
    return routed and [(command.action, command.parameters) for command in routed.commands]


@pytest.mark.parametrize("message", COMMANDS)
def test_a_whole_command_matches_whatever_its_case_width_or_spacing(message):
    assert commands(message) == COMMANDS[message]


@given(
    st.sampled_from(list(COMMANDS)),
    st.sampled_from(
        [
            *("don't {}", "do not {}", "never {}", "不要{}", "别{}", "{} - not", "{}, 不要", "{}吗", "{}?"),
            *('"{}"', "'{}'", "`{}`", "“{}”", "「{}」", "> {}", "# {}", "~~{}~~", "```\n{}\n```"),
            *("what does {} do", "if it is safe, {}", "{} tomorrow", "{}, then explain it", "{} and"),
        ]
    ),
)
def test_a_negated_quoted_or_qualified_command_never_matches(message, frame):
    assert commands(frame.format(message.strip().rstrip(".!。"))) is None


@pytest.mark.parametrize(
    "message", ["set DO1 to not true", "set DO2 to true", "set DO1 to truest", "setDO1 to true", "."]
)
def test_a_near_miss_does_not_match(message):
    assert commands(message) is None


@pytest.mark.parametrize(
    ("pattern", "message", "level"),
    [
        ("Stufe auf {level} ändern", "STUFE auf 0 A\u0308NDERN", 0),
        ("установи уровень {level}", "Установи уровень -2.5.", -2.5),
        ("レベルを{level}にして", "レベルを３にして。", 3),
        ("레벨을 {level}로 설정", "레벨을 7로 설정", 7),
        ("स्तर {level} करो", "स्तर 4 करो।", 4),
        ("level {level} %", "level 50%", 50),
        ("level {level}", "level 1²", None),
        ("level {level}", "level 1,5", None),
        ("level {level}", "level 1e3", None),
    ],
)
def test_patterns_work_in_other_scripts_and_misread_no_number(pattern, message, level):
    found = Phrase(pattern, {"level": Parameter(type="number")}).match(tokenize_sentence(message))
    assert found == (None if level is None else {"level": level})


@pytest.mark.parametrize(
    "pattern", ["{name} restart", "[please] {name} go", "(do|[now]) {name}", "go|{name}"]
)
def test_a_pattern_that_could_begin_with_a_negation_is_refused(pattern):
    with pytest.raises(ValueError, match="can begin with any word"):
        Phrase(pattern, {"name": Parameter(type="string")})
    Phrase(f"restart ({pattern})", {"name": Parameter(type="string")})


def test_an_unclear_message_is_told_what_is_missing():
    message = "把 DO1 改一下"
    refusal = routing.explain_unclear(routing.filter_by_topic(LAB, message), message)
    assert refusal.context == {"missing": {"lab.do_write": ["value"]}}
    assert '(置为|设为|设置为) {value}", where channel is "DO1" and value is true or false.' in refusal.detail
    assert routing.explain_unclear(LAB[:1], "maybe set DO1 to true").context == {
        "missing": {"lab.do_write": []}
    }
    assert routing.filter_by_topic(LAB, "fix TODO1 in the notes, and do 1 more thing") == []


@pytest.mark.parametrize(
    "message", ["ＳＳＨ to\nbox-a", "bypass the lab API", "绕过 API 直接写 DO1", "cat /dev/ttyUSB0"]
)
def test_a_way_round_the_api_is_blocked(message):
    assert routing.find_forbidden(LAB, message).code == "security_blocked"
    assert routing.find_forbidden(LAB, "document the API, and our ssh set-up") is None


def test_a_long_run_of_combining_marks_is_searched_to_its_end():
    message = "a" + "\u0301" * 100_000 + "\u0316" * 100_000 + " bypass the API"
    assert routing.find_forbidden(LAB, message).code == "security_blocked"


def test_a_message_is_refused_whole_if_any_command_is_invalid_or_ambiguous(tmp_path):
    shop = list(read_file(declare(tmp_path)).values())
    twin = list(read_file(declare(tmp_path, name="twin")).values())
    assert commands("stock 0 of M8-bolt", shop) == [("shop.stock", {"count": 0, "item": "M8-bolt"})]
    for actions, message, code in [
        (shop, "ring the bell, then stock -1 of bolt", "action_parameters_invalid"),
        (shop + twin, "ring the bell", "action_unclear"),
        (shop, ", then ".join(["ring the bell"] * 17), "action_unclear"),
    ]:
        routed = routing.match_actions(actions, message)
        assert (routed.commands, routed.refusal.code) == ([], code)


def test_grants_name_files_or_single_actions(tmp_path):
    settings = Settings(home=tmp_path)
    declare(tmp_path)
    declare(tmp_path, "\ufeff" + SHOP.replace("\n", "\r\n"), name="twin")
    actions = load_granted_actions(settings, ["twin.ring", "shop", "shop.count"])
    assert [action.name for action in actions] == ["twin.ring", "shop.stock", "shop.count", "shop.ring"]
    assert find(actions, "count").name == "shop.count"
    for name in ("ring", "twin.count"):
        with refused("action_not_granted"):
            find(actions, name)
    for grant in ("nope", "shop.nope", "shop.", "shop.toml", "../actions/shop", ""):
        with refused("action_not_found"):
            load_granted_actions(settings, [grant])
    for name in ("my-shop", "my_shop"):
        declare(tmp_path, name=name)
    with refused("actions_invalid"):
        load_granted_actions(settings, ["my-shop.ring", "my_shop.ring"])


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('base_url_env = "SHOP_URL"', 'base_url_env = "http://shop"', "base_url_env"),
        ('base_url_env = "SHOP_URL"', 'version = 2\nbase_url_env = "SHOP_URL"', "version"),
        ("changes = false\n", "", "actions.count: Object missing required field `changes`"),
        ("approval = false", "aproval = false", "actions.ring: Object contains unknown field `aproval`"),
        ('route = "/count"', 'route = "@other/count"', "Expected a path that begins with `/`"),
        ('route = "/count"', 'route = "/count/{what}"', "{what} is not a parameter"),
        ('route = "/items/{item}"', 'route = "/items/{note}"', "cannot be optional"),
        ('X-Reason = "{reason}"', 'X-Reason = "none"', "does not use the parameter `reason`"),
        ("X-Reason =", "authorization =", "header authorization is set already"),
        ("X-Reason =", "Host =", "header host is set already"),
        ("minimum = 0", "minimum = 0, default = -1", "must be at least 0"),
        ("stock {count} of {item}", "stock {item}", "does not give count"),
        ("stock {count} of {item}", "stock {count} of M{item}", "a whole word"),
        ("count the items", "count the item[s]", "a whole word"),
        ("count the items", "count (the] items", "do not pair up"),
        ("stock {count} of {item}", "(stock {count} of {item}", "do not pair up"),
        ("raw sql", "(?=raw)", "not an RE2 expression"),
        ("[actions.ring]", '[actions."a__b"]', "is not a name"),
        ("[actions.ring]", "[actions.ring", "line"),
    ],
)
def test_a_faulty_declaration_is_refused_with_its_file_and_its_fault(tmp_path, old, new, said):
    path = declare(tmp_path, SHOP.replace(old, new))
    with refused("actions_invalid") as caught:
        read_file(path)
    assert caught.value.problem.detail.startswith(f"{path}: ")
    assert said in caught.value.problem.detail


def test_the_manuals_declaration_takes_the_manuals_message(tmp_path):
    page = (ROOT / "docs/actions.md").read_text("utf-8")
    deploy = read_file(declare(tmp_path, page.partition("```toml")[2].partition("```")[0], "deploy"))
    scale = ("deploy.scale", {"service": "web", "replicas": 3})
    assert commands("scale web to 3", list(deploy.values())) == [scale]


def test_a_broken_file_still_keeps_its_variables_from_commands(tmp_path):
    settings = Settings(home=tmp_path)
    declare(tmp_path)
    declared = list_declared_variables(settings)
    file = settings.actions / "shop.toml"
    file.write_text("[unclosed\n" + file.read_text())
    assert list_declared_variables(settings) == declared
    assert {"SHOP_URL", "SHOP_TOKEN"} <= set(declared)
