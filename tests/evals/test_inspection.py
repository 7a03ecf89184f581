import asyncio

import pytest
from support import homes

from turnkeeper.api.options import Options
from turnkeeper.evals.inspection import run_check
from turnkeeper.evals.scenario import CommandCheck
from turnkeeper.settings import load_settings


@pytest.mark.parametrize("backend", ["bubblewrap", "codex"])
@pytest.mark.parametrize("begun", [False, True])
def test_a_cancelled_check_ends_and_leaves_no_home(rig, monkeypatch, backend, begun):
    rig.env["TURNKEEPER_SANDBOX"] = backend
    for name, value in rig.env.items():
        monkeypatch.setenv(name, value)
    check = CommandCheck("touch began; sleep 20; touch finished")
    options = Options(permissions="workspace-write")

    async def cancel():
        task = asyncio.create_task(run_check(load_settings(rig.env), None, check, rig.workspace, options))
        await asyncio.sleep(0)
        while begun and not task.done() and not (rig.workspace / "began").exists():
            await asyncio.sleep(0.02)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel())
    assert not (rig.workspace / "finished").exists()
    assert not homes(rig)
