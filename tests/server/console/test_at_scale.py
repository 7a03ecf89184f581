"""Long sessions and long lists."""

from itertools import chain

import pytest
from playwright.sync_api import expect
from server.console.browsing import use_shortcut
from server.console.seeding import message, seed, turn, with_storage
from sqlalchemy import event, insert, select

from turnkeeper.journal.decisions import Noted, notice
from turnkeeper.server.console.conversation import PATCH_LINES, read_leaf_after, read_leaf_ending_at
from turnkeeper.server.console.overview import PAGE_SIZE, read_overview
from turnkeeper.store.tables import sessions
from turnkeeper.testing import Rig

pytestmark = pytest.mark.xdist_group("console-at-scale")

# In one step, because the page may add a leaf by itself at any moment. Answers what is then at the top.
TO_THE_TOP = """(scroller) => {
    scroller.scrollTop = 0;
    const first = scroller.querySelector(".leaf");
    return [first.querySelector(".prose")?.innerText, first.dataset.after];
}"""

PATCH = {"kind": "file_change", "title": "a.py"}


@pytest.fixture
def unserved(tmp_path, model):
    with Rig(tmp_path, model.url) as scratch:
        yield scratch


def words(count):
    return [f"w{number} " for number in range(count)]


def test_100_000_events_open_at_their_end_without_being_read_whole(rig, visit):
    small = (turn(f"t{number}", *message("m", words(96))) for number in range(800))
    huge = turn("t", *chain(*(message(f"m{number}", [*words(98), f"#{number}"]) for number in range(200))))
    seed(rig, {"vast": chain(*small, huge)})

    page = visit("/sessions/vast")
    expect(page.get_by_text("#199")).to_be_in_viewport()
    assert int(page.locator(".leaf").first.get_attribute("data-after")) > 85_000

    page.get_by_role("link", name="Turn 801 timeline").click()
    expect(page.locator(".pager")).to_contain_text("1–200 of 603")


def test_a_leaf_holds_few_patches_and_prompts_in_either_direction(unserved):
    change = {"path": "a.py", "kind": "add", "moved_to": None, "diff": "pass\n" * PATCH_LINES}
    patches = [
        ("tool.completed", {"item_id": str(number), **PATCH, "changes": [change]}) for number in range(20)
    ]
    prompts = chain(*(turn(f"t{number}", prompt="word " * 20_000) for number in range(5)))
    seed(unserved, {"patches": turn("t", *patches), "prompts": prompts})

    async def check(storage):
        for row in await storage.queries.rows(select(sessions)):
            latest = (await storage.journal.state(row.id)).seq
            last = await read_leaf_ending_at(storage, row.id, latest)
            first = await read_leaf_after(storage, row.id, 0, latest)
            assert 0 == first.after < first.upto < last.after < last.upto == latest
            assert max(len(first.blocks), len(last.blocks)) <= 5

    with_storage(unserved, check)


def test_scrolling_back_joins_what_spans_leaves_and_keeps_the_reader_s_place(rig, visit):
    tool = {"item_id": "c", "kind": "command", "title": "slow", "command": "slow"}
    lines = [message(f"m{number}", [f"line {number}"]) for number in range(300)]
    long_file = {"path": "a.py", "kind": "add", "moved_to": None, "diff": "pass\n" * (PATCH_LINES + 1)}
    history = turn(
        "t",
        ("tool.started", tool),
        *message("first", ["child begins"], agent="child"),
        *message("cut", words(5000), completed=False),
        *message("retried", words(5000), completed=False),
        ("message.abandoned", {"item_id": "retried", "reason": "retry"}),
        *chain(*lines),
        ("tool.completed", {"item_id": "p", **PATCH, "changes": [long_file]}),
        ("tool.from_the_future", {"item_id": "m299"}),
        ("something.new", {"message": "A new kind of event."}),
        *message("last", ["child ends"], agent="child"),
        ("tool.completed", {**tool, "exit_code": 0, "output": "at last"}),
    )
    seed(rig, {"long": history})
    page = visit("/sessions/long")
    expect(page.get_by_text("A new kind of event.")).to_be_in_viewport()

    reading, after = page.locator("#scroller").evaluate(TO_THE_TOP)
    expect(page.locator(".leaf").first).not_to_have_attribute("data-after", after)
    expect(page.get_by_text(reading, exact=True)).to_be_in_viewport()
    while (after := page.locator("#scroller").evaluate(TO_THE_TOP)[1]) != "0":
        expect(page.locator(".leaf").first).not_to_have_attribute("data-after", after)

    said = ["child begins", "child ends", "".join(words(5000)), *(f"line {number}" for number in range(300))]
    expect(page.locator(".prose")).to_have_text(said)
    expect(page.locator(".agent .prose")).to_have_count(2)
    expect(page.locator(".leaf:first-child .tool .output")).to_have_text(["at last"])
    use_shortcut(page, "e")
    expect(page.get_by_text("line 299")).to_be_in_viewport()
    expect(page.locator(".diff .added")).to_have_count(0)
    page.locator(".diff > summary").click()
    expect(page.locator(".diff .added")).to_have_count(PATCH_LINES + 1)
    use_shortcut(page, "e")

    def happen(*decisions):
        with_storage(rig, lambda storage: storage.journal.record(session, *decisions))

    session = rig.client.session("long").id
    for text, shown in (("\x1b[31m\x1b[K1%", "1%"), ("\r2%", "1%\n2%")):
        happen(Noted("tool.output", {"item_id": "late", "text": text}))
        page.wait_for_function(
            "shown => document.querySelector('.streaming')?.textContent === shown", arg=shown
        )
    happen(*(notice("filler", f"notice {number}") for number in range(2500)))
    expect(page.get_by_text("notice 2499")).to_be_in_viewport()
    expect(page.get_by_text("line 299"), "a page that follows the end lets go of the rest").to_have_count(0)


def test_10_000_sessions_are_paged_in_order_of_need_and_are_never_sorted_whole(unserved):
    seed(unserved, {"model": []})
    states = {7: "waiting", 9000: "waiting", **dict.fromkeys(range(100, 160), "running")}

    async def check(storage):
        (template,) = await storage.queries.rows(select(sessions))
        rows = [
            template._asdict()
            | {"id": f"ses_{number:05}", "name": f"job_{number}", "updated_at": -number}
            | {"search_names": f"job_{number}\n"}
            | {"state_name": states.get(number, "asleep"), "owner": "guest" if number % 1000 == 0 else None}
            | {"state": b'{"session_id":"ses_%05d"}' % number}
            for number in range(10_000)
        ]
        await storage.database.write(lambda connection: connection.execute(insert(sessions), rows).close())

        async def names(owner=None, search="", state=None, page=1):
            overview = await read_overview(storage, owner, search=search, state=state, page=page)
            return [row.session.name for row in overview.rows]

        queries = []
        event.listen(
            storage.database.engine, "before_cursor_execute", lambda *call: queries.append(call[2:4])
        )
        listed = await names() + await names(page=2)
        for query in list(queries):
            plan = await storage.database.read(
                lambda connection, query=query: connection.exec_driver_sql(
                    f"EXPLAIN QUERY PLAN {query[0]}", query[1]
                ).all()
            )
            assert "INDEX" in str(plan) and "TEMP B-TREE" not in str(plan), query

        jobs = [f"job_{number}" for number in (9000, 7, *range(159, 99, -1))]
        assert (listed[:64], len(set(listed))) == ([*jobs, "model", "job_0"], 2 * PAGE_SIZE)
        assert await names(page=10**6) == ["job_9999"]
        assert await names(search="JOB_900", state="waiting") == ["job_9000"]
        assert await names(search="%") == []
        named_first = await names(search="JOB_1") + await names(search="JOB_1", page=2)
        assert (named_first[:2], len(set(named_first))) == (["job_1", "job_159"], 2 * PAGE_SIZE)
        assert await names(owner="guest") == [f"job_{number}" for number in (9000, *range(0, 9000, 1000))]

    with_storage(unserved, check)
