"""Kills the server, agents and readers at random while real turns and tasks run, then checks the record.

Run it with `make chaos`. The seed fixes whom the kills aim at and when; the machine does the rest.
`ARGS="--seed 2 --kills 500 --agents codex"` changes the run.

It checks that each accepted turn started and ended once, that the model was asked at most once for it, that
replies are whole, that threads remember their turns, that no `seq` is missing or repeated, and that no
process is left.
"""

import argparse
import contextlib
import json
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from support import codex_processes, eventually, homes, processes_under
from tasks.under_faults import check_commit, check_task, is_for_task, solve, start_task

from turnkeeper.client import Client
from turnkeeper.process.tracking import find_marked_processes
from turnkeeper.testing import Rig, ScriptedModel, say
from turnkeeper.testing.agents import PROGRAMS

DELTAS = 25
AGENTS = ("codex", "claude", "gemini", "qwen")


def words(prompt):
    return [f"{prompt}:{number} " for number in range(DELTAS)]


def prompt_of(request):
    """The turn's own words. An agent may join them to notes, or to a prompt that it never answered."""
    return "".join(re.findall(r"p\d+-\d+", request.prompt)[-1:])


def answer(request):
    if is_for_task(request):
        return solve(request)
    return say(*words(prompt_of(request)), delay=0.02)(request)


class Reader:
    """A `turnkeeper watch` that is killed, and started again after the last line that it printed."""

    def __init__(self, rig, session):
        self.rig, self.session = rig, session
        self.file = rig.root / f"{session}.jsonl"
        self.file.touch()
        self._start()

    def events(self):
        return [json.loads(line) for line in self.file.read_bytes().split(b"\n")[:-1]]

    def _start(self):
        whole = self.file.read_bytes().rpartition(b"\n")
        self.file.write_bytes(whole[0] + whole[1])
        after = max((event["seq"] for event in self.events()), default=0)
        with self.file.open("ab") as out:
            command = self.rig.command("watch", self.session, "--follow", "--json", "--after", str(after))
            self.process = subprocess.Popen(command, stdout=out, env=self.rig.env)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def replace(self):
        self.kill()
        self._start()


def check_session(client, session, accepted, asked, lost_as=None):
    """`accepted` has the prompt of each acknowledged turn, by id; `asked` counts the model's requests."""
    lost_as = lost_as or ("codex_died" if client.session(session).agent == "codex" else "agent_died")
    events = list(client.events(session, follow=False))
    assert [event.seq for event in events] == list(range(1, len(events) + 1)), "a seq is missing or repeated"
    for type in ("turn.queued", "turn.started", "turn.ended"):
        assert [event.turn_id for event in events if event.type == type] == list(accepted), (
            f"{type} of {session}"
        )
    statuses = Counter()
    for turn_id, prompt in accepted.items():
        turn = client.turn(session, turn_id)
        streamed = "".join(
            e.data["text"] for e in events if e.type == "message.delta" and e.turn_id == turn_id
        )
        whole = "".join(words(prompt))
        assert asked[prompt] <= 1, f"{prompt} was run {asked[prompt]} times"
        if turn.status == "completed":
            assert (turn.reply, streamed, asked[prompt]) == (whole, whole, 1), turn
        else:
            assert turn.error.code == lost_as, turn
            assert turn.status == "lost" or not asked[prompt], turn
            assert (turn.reply, turn.partial or "") == (None, streamed) and whole.startswith(streamed), turn
        statuses[turn.status] += 1
    return statuses


def chaos(root, *, seed, sessions, kills, readers=3, agents=AGENTS):
    dice, done = random.Random(seed), threading.Event()
    with ScriptedModel(answer) as model, Rig(root, model.url) as rig:
        rig.env["TURNKEEPER_SPARES"] = "1"
        for agent in set(agents) - {"codex"}:
            rig.add_agent(agent)
        client = Client(environ=rig.env, patience=300)
        ids = [
            client.create_session(rig.repository(f"w{number}"), agent=agents[number % len(agents)]).id
            for number in range(sessions)
        ]
        watching = [Reader(rig, session) for session in ids[:readers]]

        def work(session):
            accepted = {}
            while not done.is_set():
                # Two at a time, so that there is always a queue to lose.
                for _ in range(2):
                    prompt = f"p{ids.index(session)}-{len(accepted)}"
                    turn = client.send(session, prompt, on_failure="continue")
                    accepted[turn.id] = prompt
                client.wait(turn)
            return accepted

        def run_tasks():
            while not done.is_set():
                task = check_task(client, start_task(client, rig.workspace))
                check_commit(rig, task, task.branch)

        killed = Counter()
        with ThreadPoolExecutor(sessions + 1) as pool:
            tasks = pool.submit(run_tasks)
            working = [pool.submit(work, session) for session in ids]
            try:
                while killed.total() < kills and not any(future.done() for future in (*working, tasks)):
                    # Some agents take seconds to start, and would otherwise never be killed in a turn.
                    if killed.total() % 2:
                        asked = len(model.requests)
                        eventually(lambda asked=asked: any(map(prompt_of, model.requests[asked:])), 300)
                    time.sleep(dice.uniform(0, 1))
                    killed.update(kill_one(rig, client, dice, watching))
            finally:
                done.set()
            accepted = {session: future.result() for session, future in zip(ids, working, strict=True)}
            tasks.result()

        asked = Counter(map(prompt_of, model.requests))
        statuses = sum(
            (check_session(client, session, accepted[session], asked) for session in ids), Counter()
        )
        for reader in watching:
            last = client.session(reader.session).seq
            eventually(lambda reader=reader, last=last: len(reader.events()) >= last)
            reader.kill()
            assert [event["seq"] for event in reader.events()] == list(range(1, last + 1)), (
                "a reader's record"
            )
        worktrees = rig.git("worktree", "list").splitlines()[1:]
        assert len(worktrees) == len(client.tasks(limit=1000).items), "a task has a second worktree"
        check_threads(client, model, accepted)
        assert statuses["completed"], "no turn completed"
        # A server's death can cut off a prompt, which only Codex may be sent again.
        turns = (turn for session in ids for turn in client.turns(session, limit=1000).items)
        cut_off = sum(bool(turn.error) and "The server died" in turn.error.detail for turn in turns)
        assert statuses.total() - statuses["completed"] - cut_off <= killed["agent"], (
            "more turns failed than agents were killed"
        )
        client.stop_server()
        eventually(lambda: not processes_under(rig.root))
        assert homes(rig) == []
        assert '"level":"error"' not in (rig.data / "server.log").read_text()
        return killed, statuses


def check_threads(client, model, accepted):
    """Each session's last request to the model has every prompt that completed before it, once."""
    for session, prompts in accepted.items():
        completed = [
            prompt for turn, prompt in prompts.items() if client.turn(session, turn).status == "completed"
        ]
        if completed:
            last = next(request for request in model.requests if prompt_of(request) == completed[-1])
            remembered = Counter(re.findall(r'(p\d+-\d+)(?:\\n)?"', last.text))
            assert all(remembered[prompt] == 1 for prompt in completed), f"{session} forgot or doubled a turn"


def agent_processes(rig):
    """Each Codex, each other agent, and the `cat` processes that relay such an agent's input and output."""
    found = codex_processes(rig)
    for process in find_marked_processes(
        {home.name for home in homes(rig) if (home / "agent.json").exists()}
    ):
        with contextlib.suppress(psutil.Error):
            if any(Path(word).name in ("cat", *PROGRAMS.values()) for word in process.cmdline()[:2]):
                found.append(process)
    return found


def kill_one(rig, client, dice, readers):
    victim, pick = dice.choice(["server", "agent", "reader"]), dice.random()
    if victim == "server":
        # Now and then one that is still starting; otherwise nothing would ever run.
        if pick > 0.2:
            client.sessions(limit=1)
            time.sleep(pick)
        if client.endpoint.local.holder():
            rig.kill_server()
            yield victim
    elif victim == "reader":
        readers[int(pick * len(readers))].replace()
        yield victim
    elif running := agent_processes(rig):
        with contextlib.suppress(psutil.NoSuchProcess):
            running[int(pick * len(running))].kill()
            yield victim


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sessions", type=int, default=20)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=AGENTS)
    scratch = tempfile.mkdtemp(prefix="turnkeeper-chaos-")
    print(f"Working in {scratch}, which is kept if a check fails.", file=sys.stderr)
    killed, statuses = chaos(Path(scratch), **vars(parser.parse_args()))
    subprocess.run(["rm", "-rf", scratch], check=True)
    print(f"Killed: {dict(killed)}\nTurns: {dict(statuses)}\nEvery check held.")
