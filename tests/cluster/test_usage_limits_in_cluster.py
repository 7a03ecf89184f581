"""A turn that waits for a usage limit outlives its worker."""

import signal

import pytest
from support import history, until

from turnkeeper.runners.codex.params import CONTINUATION
from turnkeeper.testing import say, shell
from turnkeeper.testing.cluster import cluster_rig

pytestmark = pytest.mark.xdist_group("cluster")


def test_a_waiting_turn_goes_on_from_its_saved_files_on_another_worker(services, tmp_path, chatgpt, model):
    with cluster_rig(tmp_path, chatgpt, failover_after=4) as cluster:
        client = cluster.nodes.servers[0].client
        first, second = cluster.nodes.workers
        second.stop()
        client.create_token("ada", "admin", max_model_tokens=10**9, period="month")
        session = client.create_session(repository=str(cluster.rig.workspace)).id
        model.script(shell("echo before > one.txt"), chatgpt.account.usage_limit(resets_in=10))
        model.script(shell("cp one.txt two.txt"), say("Done."))
        turn = client.send(session, "THE PROMPT", on_limit="wait")
        until(client, turn, "limit.reached")
        first.stop(signal.SIGKILL)
        second.start()

        ended = client.wait(turn)
        assert (ended.reply, client.session(session).worker) == ("Done.", second.id)
        assert [model.requests[-1].text.count(text) for text in ("THE PROMPT", CONTINUATION)] == [1, 1]
        (changed,) = history(client, session, "files.changed")
        assert changed.data["paths"] == ["one.txt", "two.txt"]
        usage = client.usage()
        assert usage.total == usage.sessions[0].usage == ended.usage
        assert [window.minutes for window in usage.plans[0].windows] == [300, 10080]
