import sys

import pytest
from sandbox.scratch_host import ScratchHost, serving
from support import folder_outside_tmp

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*"]


@pytest.fixture
def tmp_path():
    with folder_outside_tmp() as root:
        yield root


@pytest.fixture
def host(tmp_path):
    scratch = ScratchHost(tmp_path)
    yield scratch
    scratch.close()


@pytest.fixture(params=["bubblewrap", "codex"])
def backend(request, rig):
    """Runs a test on each back end. It must come before `session`, which starts the server."""
    rig.env["TURNKEEPER_SANDBOX"] = request.param
    return request.param


@pytest.fixture
def origin():
    with serving() as server:
        yield server
