"""Long sessions and long lists."""

from itertools import chain

from console.seeding import message, seed, turn, with_storage
from playwright.sync_api import expect
from sqlalchemy import event, insert, select

from turnkeeper.protocol.decisions import Noted, notice
from turnkeeper.server.console.overview import PAGE_SIZE, read_overview
from turnkeeper.store.tables import sessions


def words(count):
    return [f"w{number} " for number in range(count)]


def test_100_000_events_open_at_their_end_without_being_read_whole(rig, visit):
    small = (turn(f"t{number}", *message("m", words(96))) for number in range(1000))
    huge = turn("t", *chain(*(message(f"m{number}", [*words(98), f"#{number}"]) for number in range(1000))))
    seed(rig, {"small-turns": chain(*small), "huge-turn": huge})

    for name, last in (("small-turns", "prompt t999"), ("huge-turn", "#999")):
        page = visit(f"/sessions/{name}")
        expect(page.get_by_text(last)).to_be_in_viewport()
        assert int(page.locator(".leaf").first.get_attribute("data-after")) > 85_000

    page.get_by_role("link", name="Turn 1 timeline").click()
    expect(page.locator(".pager")).to_contain_text("1–200 of 3,003")


def test_scrolling_back_joins_what_spans_leaves_and_keeps_the_reader_s_place(rig, visit):
    tool = {"item_id": "c", "kind": "command", "title": "slow", "command": "slow"}
    lines = [message(f"m{number}", [f"line {number}"]) for number in range(300)]
    history = turn(
        "t",
        ("tool.started", tool),
        *message("first", ["child begins"], agent="child"),
        *message("cut", words(5000), completed=False),
        *message("retried", words(5000), completed=False),
        ("message.abandoned", {"item_id": "retried", "reason": "retry"}),
        *chain(*lines),
        ("tool.from_the_future", {"item_id": "m299"}),
        ("something.new", {"message": "A new kind of event."}),
        *message("last", ["child ends"], agent="child"),
        ("tool.completed", {**tool, "exit_code": 0, "output": "at last"}),
    )
    seed(rig, {"long": history})
    page = visit("/sessions/long")
    expect(page.get_by_text("A new kind of event.")).to_be_in_viewport()

    earlier = page.get_by_role("button", name="Load earlier")
    reading = page.get_by_text(page.locator(".prose").first.inner_text(), exact=True)
    leaves = page.locator(".leaf").count()
    page.locator("#scroller").evaluate("scroller => scroller.scrollTop = 0")
    expect(page.locator(".leaf").nth(leaves)).to_be_attached()
    expect(reading).to_be_in_viewport()
    while earlier.is_visible():
        page.locator("#scroller").evaluate("scroller => scroller.scrollTop = 0")

    said = ["child begins", "child ends", "".join(words(5000)), *(f"line {number}" for number in range(300))]
    expect(page.locator(".prose")).to_have_text(said)
    expect(page.locator(".agent .prose")).to_have_count(2)
    expect(page.locator(".leaf:first-child .tool .output")).to_have_text(["at last"])
    page.keyboard.press("e")
    expect(page.get_by_text("line 299")).to_be_in_viewport()

    def happen(*decisions):
        with_storage(rig, lambda storage: storage.journal.record(session, *decisions))

    session = rig.client.session("long").id
    for text, shown in (("one", "one"), ("\ntwo", "one\ntwo")):
        happen(Noted("tool.output", {"item_id": "late", "text": text}))
        page.wait_for_function(
            "shown => document.querySelector('.streaming')?.textContent === shown", arg=shown
        )
    happen(*(notice("filler", f"notice {number}") for number in range(2500)))
    expect(page.get_by_text("notice 2499")).to_be_in_viewport()
    expect(page.get_by_text("line 299"), "a page that follows the end lets go of the rest").to_have_count(0)


def test_10_000_sessions_are_paged_in_order_of_need_and_are_never_sorted_whole(rig):
    seed(rig, {"model": []})
    states = {7: "waiting", 9000: "waiting", **dict.fromkeys(range(100, 160), "running")}

    async def check(storage):
        (template,) = await storage.queries.rows(select(sessions))
        rows = [
            template._asdict()
            | {"id": f"ses_{number:05}", "name": f"job_{number}", "updated_at": -number}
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
        assert await names(owner="guest") == [f"job_{number}" for number in (9000, *range(0, 9000, 1000))]

    with_storage(rig, check)
