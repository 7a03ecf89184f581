"""Makes the files in this folder with commit 40efa6f. They stand for users' data, so never edit them.

The checkout's path ends up in them, so use a neutral one:

    mkdir /tmp/turnkeeper-40efa6f && git archive 40efa6f | tar -x -C /tmp/turnkeeper-40efa6f
    cd /tmp/turnkeeper-40efa6f && make .venv/bin/.installed-dev
    env -i PATH=/usr/bin:/bin PYTHONPATH=$PWD/src:$PWD/tests .venv/bin/python PATH/TO/make.py
"""

import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import msgspec
from declared.service import TOKEN, Service, declare, ok
from evaluations.benches import COUNT, suite
from support import eventually, history, until
from upkeep.broker import MockBroker

from turnkeeper.store.sign_ins import digest
from turnkeeper.testing import Gate, Rig, ScriptedModel, call, http_error, say, shell

HERE = Path(__file__).parent
ROOT = Path("/tmp/turnkeeper-released")
SECRET = "the-deploy-secret"


def run_cli(rig, *arguments, status=0):
    done = rig.cli(*arguments, cwd=ROOT)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def approve_next(client, turn):
    request = until(client, turn, "approval.requested")
    client.approve(turn.session_id, request.data["id"], by="ada")
    client.wait(turn)


def work_in_place(rig, client, model):
    client.create_session(rig.workspace, "place", secrets={"DEPLOY": SECRET}, metadata={"team": "blue"})
    model.script(shell("echo one > one.txt"), say("Wrote one."))
    client.run("place", "My colour is blue. Write one.", key="first")
    model.script(shell("echo wrong > wrong.txt"), say("Wrote the wrong file."))
    client.run("place", "Write another.")
    client.undo("place")

    gate = Gate()
    escalated = shell("echo two > two.txt", sandbox_permissions="require_escalated", justification="Needed")
    model.script(say(gate, "Thinking."), escalated, say("Wrote two."))
    turn = client.send("place", "Write two.")
    gate.wait_until_reached()
    client.steer("place", "Be brief.")
    approve_next(client, turn)
    client.update_session("place", effort="low")
    client.sleep("place")
    client.create_handoff("place", HERE / "handoff.zip", next="Write three.")


def work_in_worktrees(rig, client, model):
    client.create_session(rig.repository("project"), "tree", worktree=True)
    model.script(shell("echo tree >> README.md; echo new > new.txt"), say("Edited the tree."))
    client.run("tree", "Edit the tree.")
    client.fork("tree", "fork")
    model.script(shell("echo fork > fork.txt"), say("Edited the fork."))
    client.run("fork", "Edit the fork.")


def work_in_clone(client, model):
    client.create_session(name="clone", repository=str(ROOT / "project"))
    model.script(shell("echo clone > clone.txt"), say("Edited the clone."))
    client.run("clone", "Edit the clone.")
    client.save_bundle("clone", ROOT / "clone.bundle")


def hold_a_turn(rig, client, model):
    client.create_session(rig.repository("queue"), "held", secrets={"DEPLOY": SECRET})
    for prompt in ("Released.", f"Deploy with {SECRET}."):
        client.release("held")
        eventually(lambda: client.session("held").state != "running")
        gate = Gate()
        model.script(say("Half", gate), when="Stall.")
        stalled = client.send("held", "Stall.")
        gate.wait_until_reached()
        client.send("held", prompt)
        client.interrupt("held")
        client.wait(stalled)


def call_actions_and_close(rig, client, model, service):
    client.create_session(rig.repository("shop"), "closed", actions=["shop"])
    service.script(ok(41), ok(7))
    client.call_action("closed", "count")
    model.script(call("shop__stock", {"item": "bolt", "count": 7}), say("Stocked."))
    approve_next(client, client.send("closed", "Use the tool."))

    gate = Gate()
    model.script(say("Before, ", gate, "and after."))
    turn = client.send("closed", "Outlive the server.")
    until(client, turn, "message.delta")
    rig.kill_server()
    gate.open()
    client.wait(turn)
    model.script(http_error(400))
    client.run("closed", "Fail.", new_thread=True)
    client.close_session("closed")


def evaluate(rig):
    guess = 'scripts.bad = { fails_with = ["lucky_guess"], steps = [{ claim = "done", answer = 41 }] }'
    folder = suite(ROOT, count=COUNT + guess)
    for script, status in (("good", 0), ("bad", 1)):
        run_cli(rig, "eval", "run", str(folder), "--scripted", script, "-j1", "-o", script, status=status)
        shutil.copy(ROOT / script / "report.json", HERE / f"report-{script}.json")


def record_answers(client):
    """What this commit's API said, for later commits to agree with."""
    answers = {
        session.name: {
            "events": history(client, session.id),
            "turns": client.turns(session.id).items,
        }
        for session in client.sessions().items
    }
    (ROOT / "answers.json").write_bytes(msgspec.json.encode(answers))


def pack(rig):
    with closing(sqlite3.connect(rig.data / "turnkeeper.db")) as database:
        # The token that was issued looks real, so an obvious dummy takes its place.
        database.execute("UPDATE tokens SET digest = ?", [digest("tkn_dummy")])
        database.commit()
    for name in ("server.json", "server.log"):
        (rig.data / name).unlink()

    def anonymize(member):
        if "/hooks/" in member.name:
            return None
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(HERE / "data.tar.xz", "w:xz") as archive:
        for name in ("data", "workspace", "project", "queue", "shop", "answers.json"):
            archive.add(ROOT / name, name, filter=anonymize)


def publish_to_kafka(model):
    with closing(MockBroker()) as broker, Rig(ROOT / "kafka", model.url) as rig:
        rig.env["TURNKEEPER_KAFKA_BROKERS"] = broker.address
        session = rig.client.create_session(rig.workspace).id
        model.script(shell("echo one"), say("Published."))
        rig.client.run(session, "Publish.")
        eventually(lambda: rig.client.kafka_status().lag == 0)
        frames = run_cli(rig, "kafka", "tail", "--topic", "frames", "--json")
        (HERE / "kafka-frames.jsonl").write_text(frames)


def main():
    with ScriptedModel() as model, Service() as service, Rig(ROOT, model.url) as rig:
        rig.env |= {"SHOP_URL": service.url, "SHOP_TOKEN": TOKEN}
        declare(rig.data)
        client = rig.client
        client.create_token("ada", max_sessions=3)
        work_in_place(rig, client, model)
        work_in_worktrees(rig, client, model)
        work_in_clone(client, model)
        hold_a_turn(rig, client, model)
        call_actions_and_close(rig, client, model, service)
        client.resume_handoff(client.upload_handoff(HERE / "handoff.zip"), rig.workspace, "resumed")
        record_answers(client)
        client.stop_server()
        evaluate(rig)
        publish_to_kafka(model)
        pack(rig)
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main()
