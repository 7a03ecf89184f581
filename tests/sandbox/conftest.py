import sys
import tempfile
from pathlib import Path

import platformdirs
import pytest
from sandbox.scratch_host import ScratchHost, serving

from turnkeeper.files import remove_tree

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*"]


@pytest.fixture
def host():
    # Not in /tmp: no sandbox sees the host's, so every test of hiding would pass there.
    root = Path(tempfile.mkdtemp(prefix="tk-", dir=platformdirs.user_cache_path(ensure_exists=True)))
    scratch = ScratchHost(root.resolve())
    yield scratch
    scratch.close()
    remove_tree(root)


@pytest.fixture
def origin():
    with serving() as server:
        yield server
