"""Kills and freezes workers, kills servers, and restarts PostgreSQL and Temporal while turns run.

Run it with `make cluster-chaos`. It applies the checks of tests/chaos.py, and one more: a session's
files hold the work of every turn that completed, once, and of no other.
"""

import argparse
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from chaos import answer, check_session, check_threads
from support import eventually, homes, processes_under

from turnkeeper.files import remove_tree
from turnkeeper.testing import ScriptedModel, shell
from turnkeeper.testing.cluster import cluster_rig

FAILOVER_AFTER = 3
FAULTS = (
    "kill worker",
    "freeze worker",
    "restart worker",
    "kill server",
    "restart postgres",
    "restart temporal",
)


def has_worked(request):
    return "call_id" in request.body["input"][-1]


def work_then_answer(request):
    return answer(request) if has_worked(request) else shell(f"echo {request.prompt} >> work")(request)


def strike(fault, whole, dice):
    daemon = {
        "worker": dice.choice(whole.nodes.workers),
        "server": dice.choice(whole.nodes.servers),
        "postgres": whole.postgres,
        "temporal": whole.temporal,
    }[fault.split()[1]]
    if fault == "freeze worker":
        daemon.send(signal.SIGSTOP)
    else:
        # SIGKILL would leave PostgreSQL's children running; SIGQUIT is its own way to crash.
        daemon.stop(signal.SIGQUIT if daemon is whole.postgres else signal.SIGKILL)
    if fault in ("kill worker", "freeze worker"):
        time.sleep(dice.uniform(2, 4) * FAILOVER_AFTER)
    daemon.send(signal.SIGCONT)
    daemon.start()


def upheaval(root, *, seed, sessions, rounds):
    dice, done = random.Random(seed), threading.Event()
    with (
        ScriptedModel(work_then_answer) as model,
        cluster_rig(root, model.url, failover_after=FAILOVER_AFTER) as whole,
    ):
        clients = [server.client for server in whole.nodes.servers]
        for client in clients:
            client.endpoint.patience = 300
        ids = [client.create_session(repository=str(whole.rig.workspace)).id for _ in range(sessions)]
        followed = {session: [] for session in ids}

        def work(session):
            accepted, number = {}, ids.index(session)
            # It reads from the server that it did not write to, with one cursor through every fault.
            events = clients[number % 2].events(session)
            while not done.is_set():
                for _ in range(2):
                    prompt = f"p{number}-{len(accepted)}"
                    turn = clients[1 - number % 2].send(session, prompt, on_failure="continue")
                    accepted[turn.id] = prompt
                for event in events:
                    followed[session].append(event)
                    if (event.type, event.turn_id) == ("turn.ended", turn.id):
                        break
            return accepted

        with ThreadPoolExecutor(sessions) as pool:
            working = [pool.submit(work, session) for session in ids]
            try:
                eventually(lambda: model.requests, 300)
                for fault in (fault for _ in range(rounds) for fault in dice.sample(FAULTS, len(FAULTS))):
                    time.sleep(dice.uniform(0, 2))
                    strike(fault, whole, dice)
            finally:
                done.set()
            accepted = {session: future.result(600) for session, future in zip(ids, working, strict=True)}

        begun = Counter(request.prompt for request in model.requests if not has_worked(request))
        statuses = Counter()
        for session in ids:
            statuses += check_session(client, session, accepted[session], begun, lost_as="worker_lost")
            stored = list(client.events(session, follow=False))
            assert followed[session] == stored[: len(followed[session])], "a reader's record"
            check_files(client, session, accepted[session])
        check_threads(client, model, accepted)
        assert statuses["completed"], "no turn completed"
        for node in whole.nodes.nodes:
            assert node.running, f"{node.data.name} died by itself"
            node.stop(signal.SIGINT)
        assert [homes(worker) for worker in whole.nodes.workers] == [[], []]
        eventually(lambda: not processes_under(whole.rig.root))
        return statuses


def check_files(client, session, accepted):
    completed = [
        prompt for turn, prompt in accepted.items() if client.turn(session, turn).status == "completed"
    ]
    saved = [line[1:] for line in client.diff(session).patch.splitlines() if line.startswith("+p")]
    assert saved == completed, f"the files of {session}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sessions", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=5, help=f"each has all {len(FAULTS)} faults")
    scratch = Path(tempfile.mkdtemp(prefix="turnkeeper-chaos-"))
    print(f"Working in {scratch}, which is kept if a check fails.", file=sys.stderr)
    statuses = upheaval(scratch, **vars(parser.parse_args()))
    remove_tree(scratch)
    print(f"Turns: {dict(statuses)}\nEvery check held.")
