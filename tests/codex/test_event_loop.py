"""Starting and checking Codex leaves the event loop free."""

import asyncio
import threading

import pytest

from turnkeeper.api.options import Options
from turnkeeper.codex import config_check, spares
from turnkeeper.codex.launch import plan_launch, user_codex
from turnkeeper.settings import Settings


@pytest.fixture
def program(rig, monkeypatch):
    for name, value in rig.env.items():
        monkeypatch.setenv(name, value)
    rig.data.mkdir(exist_ok=True)
    return plan_launch(Settings(home=rig.data), "ses_1", rig.workspace, Options()).program


def test_a_codex_whose_start_is_cancelled_is_ended(rig, program, monkeypatch):
    start_codex = spares.start_codex
    reached = threading.Event()
    cancelled = threading.Event()
    started = []

    def start_after_the_cancel(*arguments):
        reached.set()
        # Only a loop that is still running can cancel.
        assert cancelled.wait(60)
        started.append(start_codex(*arguments))
        return started[0]

    async def scenario():
        taking = asyncio.create_task(spares.Spares(rig.data / "homes", 0).take(program))
        assert await asyncio.to_thread(reached.wait, 60)
        taking.cancel()
        cancelled.set()
        with pytest.raises(asyncio.CancelledError):
            await taking

    monkeypatch.setattr(spares, "start_codex", start_after_the_cancel)
    asyncio.run(scenario())
    assert not started[0].process.alive()
    assert not started[0].home.folder.exists()


def test_a_config_is_checked_in_a_thread_and_only_once(rig, program, monkeypatch):
    threads = []
    user = user_codex(Options())
    monkeypatch.setattr(config_check, "_check", lambda *_: threads.append(threading.current_thread()))

    async def scenario():
        for _ in range(2):
            await config_check.require_valid_config(program.binary, user, rig.data)

    asyncio.run(scenario())
    (thread,) = threads
    assert thread is not threading.main_thread()
