"""Kills and freezes workers, kills servers, and restarts PostgreSQL and Temporal while turns run.

Run it with `make cluster-chaos`. It applies the checks of tests/host/chaos.py, and one more: a session's
files hold the work of every turn that completed, once, and of no other. Each fault also meets a task.
"""

import argparse
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from host.chaos import answer, check_session, check_threads
from support import eventually, homes, processes_under
from tasks.under_faults import check_commit, check_task, is_for_task, solve, start_task

from turnkeeper.files import remove_tree
from turnkeeper.testing import ScriptedModel, shell
from turnkeeper.testing.cluster import cluster_rig

FAILOVER_AFTER, PATIENCE = 3, 300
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
    if is_for_task(request):
        return solve(request)
    return answer(request) if has_worked(request) else shell(f"echo {request.prompt} >> work")(request)


def strike(fault, whole, dice, placed, busy_workers):
    workers = [worker for worker in whole.nodes.workers if worker.id in placed]
    daemon = {
        "worker": dice.choice(workers),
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
        eventually(lambda: daemon.id not in busy_workers(), PATIENCE)
    daemon.send(signal.SIGCONT)
    daemon.start()


def upheaval(whole, model, *, seed, sessions, rounds):
    """Each fault strikes while every session has a turn on its way and one queued behind it."""
    dice = random.Random(seed)
    clients = [server.client for server in whole.nodes.servers]
    for each in clients:
        each.endpoint.patience = PATIENCE
    client = clients[0]
    ids = [client.create_session(repository=str(whole.rig.workspace)).id for _ in range(sessions)]
    accepted, followed = {session: {} for session in ids}, {session: [] for session in ids}
    # Each reads from the server that it does not write to, with one cursor through every fault.
    readers = {session: clients[number % 2].events(session) for number, session in enumerate(ids)}

    def send(session):
        number = ids.index(session)
        prompt = f"p{number}-{len(accepted[session])}"
        turn = clients[1 - number % 2].send(session, prompt, on_failure="continue")
        accepted[session][turn.id] = prompt

    def read_until(session, type, turn_id):
        for event in readers[session]:
            followed[session].append(event)
            if (event.type, event.turn_id) == (type, turn_id):
                return

    def busy_workers():
        found = map(client.session, ids)
        return {session.worker for session in found if session.running_turn or session.queued_turns}

    tasks = []
    for fault in (fault for _ in range(rounds) for fault in dice.sample(FAULTS, len(FAULTS))):
        tasks.append(start_task(client, repository=str(whole.rig.workspace)))
        for session in ids * 2:
            send(session)
        for session in ids:
            read_until(session, "turn.started", list(accepted[session])[-2])
        placed = {client.session(session).worker for session in ids}
        time.sleep(dice.uniform(0, 1))
        strike(fault, whole, dice, placed, busy_workers)
        for session in ids:
            read_until(session, "turn.ended", list(accepted[session])[-1])

    for task in (check_task(client, task_id) for task_id in tasks):
        bundle = whole.rig.root / f"{task.name}.bundle"
        client.save_bundle(task.attempts[0].session_id, bundle)
        whole.rig.git("fetch", "--quiet", str(bundle), "HEAD")
        check_commit(whole.rig, task, "FETCH_HEAD")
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
    # No process needs Temporal to leave in good order.
    whole.temporal.stop()
    for node in whole.nodes.nodes:
        node.send(signal.SIGINT)
    eventually(lambda: not any(node.running for node in whole.nodes.nodes))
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
    arguments = vars(parser.parse_args())
    scratch = Path(tempfile.mkdtemp(prefix="turnkeeper-chaos-"))
    print(f"Working in {scratch}, which is kept if a check fails.", file=sys.stderr)
    with (
        ScriptedModel(work_then_answer) as model,
        cluster_rig(scratch, model.url, failover_after=FAILOVER_AFTER) as whole,
    ):
        statuses = upheaval(whole, model, **arguments)
    remove_tree(scratch)
    print(f"Turns: {dict(statuses)}\nEvery check held.")
