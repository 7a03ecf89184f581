"""The host, with runners that are written for the test and start no process."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from turnkeeper.api.errors import StoreError, TurnkeeperError
from turnkeeper.api.options import Options
from turnkeeper.api.sessions import NewTurn, Runner
from turnkeeper.host.host import SessionHost
from turnkeeper.host.scheduler import Scheduler
from turnkeeper.journal import decisions as d
from turnkeeper.journal.records import to_record
from turnkeeper.runners.base import Traits, TurnRunner
from turnkeeper.runtime.context import open_storage
from turnkeeper.runtime.reading import read_turn
from turnkeeper.runtime.writer import SessionWriter
from turnkeeper.settings import Settings
from turnkeeper.store.commits import Fenced


class Echo(TurnRunner):
    traits = Traits()

    async def run(self, accepted):
        return d.TurnEnded(accepted.turn_id, "completed", reply=accepted.request.input)


class Agent(Echo):
    """Claims to have a process from its first turn until it is stopped."""

    traits = Traits(needs_process=True, reads_workspace=True, writes_workspace=True)
    awake = False

    def __init__(self):
        self.calls = []

    async def run(self, accepted):
        self.calls.append("run")
        self.awake = True
        return await super().run(accepted)

    async def adopt(self):
        self.calls.append("adopt")

    async def stop(self, reason):
        self.calls.append(f"stop: {reason}")
        self.awake = False

    def detach(self):
        self.calls.append("detach")


class Failing(Echo):
    def __init__(self, code):
        self.code = code

    async def run(self, accepted):
        raise TurnkeeperError.of(self.code, "The runner failed.")


class Machine:
    """One session, and a scheduler with one place."""

    def __init__(self, storage, workspace):
        self.storage = storage
        self.workspace = workspace
        self.scheduler = Scheduler(1, storage.journal.changes.poke)

    async def queue(self, *runner_names, **options):
        turns = [
            d.TurnAccepted(f"turn_{number}", NewTurn(input=f"prompt {number}"), Runner(name))
            for number, name in enumerate(runner_names, 1)
        ]
        records = list(map(to_record, [d.Configured(Options(**options)), *turns]))
        await self.storage.journal.create("ses_1", records, name=None, workspace=str(self.workspace))

    @asynccontextmanager
    async def open_host(self, **runners):
        storage = self.storage
        with storage.journal.changes.watch("ses_1") as watch:
            claim = await storage.journal.claim("ses_1")
            session = await storage.queries.session("ses_1")
            writer = await SessionWriter.open(storage.journal, storage.secret_store, session, claim, watch)
            host = SessionHost(writer, runners, self.scheduler, storage.clones, storage.settings)
            try:
                async with asyncio.timeout(60):
                    yield host
            finally:
                host.detach()

    async def host(self, **runners):
        async with self.open_host(**runners) as host:
            await host.run()

    async def turn(self, number=1):
        return await read_turn(self.storage, "ses_1", f"turn_{number}")

    async def wait_for_notice(self):
        journal = self.storage.journal
        with journal.changes.watch("ses_1") as watch:
            while True:
                watch.take()
                if notices := [event async for event in journal.events("ses_1") if event.type == "notice"]:
                    return notices[0].data["message"]
                assert await watch.wait(60)


@pytest.fixture
def machine(rig, monkeypatch):
    for name, value in rig.env.items():
        monkeypatch.setenv(name, value)
    with open_storage(Settings(home=rig.data)) as storage:
        yield Machine(storage, rig.workspace)


def test_each_turn_goes_to_the_runner_that_it_names(machine):
    async def scenario():
        agent = Agent()
        await machine.queue("agent", "echo")
        await machine.host(agent=agent, echo=Echo())
        turns = [await machine.turn(1), await machine.turn(2)]
        assert [(turn.runner.name, turn.reply) for turn in turns] == [
            ("agent", "prompt 1"),
            ("echo", "prompt 2"),
        ]
        assert agent.calls == ["adopt", "run", "detach"]
        assert not machine.scheduler.busy

    asyncio.run(scenario())


def test_a_runners_error_fails_the_turn(machine):
    async def scenario():
        await machine.queue("broken")
        await machine.host(broken=Failing("provider_error"))
        turn = await machine.turn()
        assert (turn.status, turn.error.code) == ("failed", "provider_error")

    asyncio.run(scenario())


def test_a_fault_of_the_store_leaves_the_turn_and_its_folder_for_the_next_host(machine):
    async def scenario():
        broken = Failing("store_unavailable")
        broken.traits = Agent.traits
        await machine.queue("agent")
        with pytest.raises(StoreError):
            await machine.host(agent=broken)
        assert (await machine.turn()).status == "running"
        assert machine.scheduler.writer_in(machine.workspace) == "ses_1"
        await machine.host(agent=Agent())
        assert (await machine.turn()).reply == "prompt 1"

    asyncio.run(scenario())


def test_a_turn_that_falls_back_frees_its_folder_and_ends_with_the_other_runner(machine):
    class Absent(Agent):
        async def run(self, accepted):
            return d.FellBack(accepted.turn_id, Runner("echo", fallback=True))

    class Fallback(Echo):
        async def run(self, accepted):
            assert machine.scheduler.writer_in(machine.workspace) is None
            return await super().run(accepted)

    async def scenario():
        await machine.queue("agent")
        await machine.host(agent=Absent(), echo=Fallback())
        turn = await machine.turn()
        assert (turn.runner.name, turn.reply) == ("echo", "prompt 1")

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("same_folder", "awaited"), [(True, "the turn of ses_other in this folder"), (False, "a free place")]
)
def test_only_a_runner_that_needs_a_process_waits_for_the_scheduler(machine, same_folder, awaited):
    async def scenario():
        machine.scheduler.mark_running("ses_other", machine.workspace if same_folder else None)
        await machine.queue("echo", "agent")
        hosting = asyncio.create_task(machine.host(agent=Agent(), echo=Echo()))
        assert await machine.wait_for_notice() == f"Waiting for {awaited}."
        assert [(await machine.turn(number)).status for number in (1, 2)] == ["completed", "queued"]
        machine.scheduler.release("ses_other", awake=False)
        await hosting
        assert (await machine.turn(2)).status == "completed"

    asyncio.run(scenario())


@pytest.mark.parametrize(("permissions", "can_write"), [("read-only", False), ("workspace-write", True)])
def test_a_turn_says_whether_it_can_write_as_it_starts(machine, permissions, can_write):
    async def scenario():
        await machine.queue("agent", permissions=permissions)
        await machine.host(agent=Agent())
        assert (await machine.turn()).runner.can_write is can_write

    asyncio.run(scenario())


def test_a_host_that_was_replaced_cannot_end_the_turn(machine):
    class Overtaken(Echo):
        async def run(self, accepted):
            await machine.storage.journal.claim("ses_1")
            return await super().run(accepted)

    async def scenario():
        await machine.queue("echo")
        with pytest.raises(Fenced):
            await machine.host(echo=Overtaken())
        assert (await machine.turn()).status == "running"

    asyncio.run(scenario())


def test_giving_up_stops_the_runners_and_fails_the_turn(machine):
    async def scenario():
        agent = Agent()
        await machine.queue("agent")
        async with machine.open_host(agent=agent) as host:
            await host.give_up("KeyError: 1")
        turn = await machine.turn()
        assert (turn.status, turn.error.code) == ("failed", "internal_error")
        assert agent.calls == ["stop: KeyError: 1", "detach"]

    asyncio.run(scenario())
