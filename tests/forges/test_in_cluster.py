"""A pull request in a cluster, whose workers push and poll."""

import shutil
import signal

import tomli_w
from forges.fixtures import on_gitea
from forges.gitea_server import PAUSE
from support import eventually, need
from tasks.agents import finish, works

from turnkeeper.testing.cluster import cluster_rig
from turnkeeper.testing.services import postgres_programs

pytestmark = on_gitea


def test_another_worker_answers_a_review_once(gitea, model, tmp_path):
    need(postgres_programs() and shutil.which("temporal"), "PostgreSQL and Temporal")
    hosted = gitea.create_repository()
    hosted.call("owner", "PATCH", "", private=False)
    config = {"forges": {"test": {**hosted.settings, "token_env": "TURNKEEPER_FORGE"}}}
    for node in ("server-1", "worker-1", "worker-2"):
        (tmp_path / node).mkdir(mode=0o700)
        (tmp_path / node / "config.toml").write_text(tomli_w.dumps(config))
    settings = {"forge": hosted.token, "poll_interval": 0.2, "failover_after": 4}
    with cluster_rig(tmp_path, model.url, **settings) as cluster:
        client = cluster.nodes.servers[0].client
        model.script(*works("echo 1 > work"), *works("echo 2 > work"))
        task = finish(client, "work", repository=hosted.url, check="true", pull_request=True)
        assert task.pull_request, task.pull_request_error
        number = task.pull_request.number
        first = client.session(task.attempts[0].session_id).worker
        for worker in cluster.nodes.workers:
            if worker.id == first or (first is None and worker is cluster.nodes.workers[0]):
                worker.stop(signal.SIGKILL)

        hosted.add_file(task.branch, "theirs", "x")
        hosted.comment(number, "Make it 2")
        eventually(lambda: len(hosted.list_comments(number)) == 2, pause=PAUSE)
        later = client.wait_for_task(task.id)
        assert (later.status, later.pull_request.rounds, len(later.attempts)) == ("passed", 1, 2)
        assert hosted.list_branches()[task.branch] == later.commit != task.commit
        assert later.changes.files == 2
        hosted.merge(number)
        eventually(lambda: client.task(task.id).pull_request.state == "merged")
