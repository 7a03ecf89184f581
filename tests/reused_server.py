"""Lets a test take over an earlier one's server, since starting one costs more than most tests do.

Such a test still has a new user, workspace and model, and finds no session, task or trash.
"""

from contextlib import ExitStack
from functools import cache

import pytest
from support import folder_outside_tmp

from turnkeeper.files import remove_tree
from turnkeeper.testing import Rig

reused_server = pytest.mark.server(reused=True)
# For a test that configures its server or looks at all of its data, in a module whose others reuse one.
own_server = pytest.mark.server(reused=False)


@pytest.fixture(scope="session")
def reused_root():
    """Gives one folder for each kind of server, and stops their servers at the end."""
    with ExitStack() as stack:

        @cache
        def get_root(login, backend):
            root = stack.enter_context(folder_outside_tmp()) / "rig"
            stack.callback(lambda: Rig(root, "unused").__exit__())
            return root

        yield get_root


@pytest.fixture
def rig(request, model, codex_login):
    marker = request.node.get_closest_marker("server")
    if not (marker and marker.kwargs["reused"]):
        yield request.getfixturevalue("rig")
        return
    backend = request.node.callspec.params["backend"] if "backend" in request.fixturenames else None
    provider = request.getfixturevalue("chatgpt") if codex_login == "chatgpt" else model.url
    rig = Rig(request.getfixturevalue("reused_root")(codex_login, backend), provider)
    if backend:
        rig.env["TURNKEEPER_SANDBOX"] = backend
    variables = dict(rig.env)
    yield rig
    try:
        assert rig.env == variables and not (rig.data / "config.toml").exists(), "Mark it `own_server`."
        empty_server(rig.client)
    except BaseException:
        rig.__exit__()
        remove_tree(rig.root)
        raise
    for path in set(rig.root.iterdir()) - {rig.data}:
        remove_tree(path) if path.is_dir() else path.unlink()


def empty_server(client):
    for task in client.tasks().items:
        client.remove_task(task.id, force=True, purge=True)
    for session in client.sessions().items:
        client.remove_session(session.id, force=True, purge=True)
    client.empty_trash()
