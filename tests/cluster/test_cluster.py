"""Two servers and two workers with data folders of their own, on a real PostgreSQL and a real Temporal."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from cluster.upheaval import upheaval, work_then_answer
from kafka.broker import open_broker
from playwright.sync_api import expect
from server.console.browsing import chromium, confirm, go, signed_in
from support import codex_processes, eventually, history, homes, need, processes_under, refused, until
from temporalio.client import Client as TemporalClient
from webhooks.receiver import receiving

from turnkeeper.codex.binary import find_codex
from turnkeeper.testing import Gate, ScriptedModel, say, shell
from turnkeeper.testing.agents import PROGRAMS
from turnkeeper.testing.cluster import LocalCluster, cluster_rig
from turnkeeper.testing.services import Temporal, postgres_programs

pytestmark = pytest.mark.xdist_group("cluster")

SECRET = "a-secret-for-one-session"
# With no other worker to take over, any restart is in time, however slow this machine is.
one_worker = pytest.mark.parametrize("nodes", [1], indirect=True, ids=["one worker"])


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(scope="module")
def whole(services, tmp_path_factory, model):
    # The poll is so slow that only notifications can carry these tests.
    with cluster_rig(
        tmp_path_factory.mktemp("cluster"), model.url, agents=["gemini"], failover_after=4, heartbeat=100
    ) as started:
        (started.rig.workspace / ".gitignore").write_text("ignored\n")
        (started.rig.workspace / "large").write_bytes(os.urandom(1 << 20))
        started.rig.git("add", ".")
        started.rig.git("commit", "-qm", "More")
        yield started


@pytest.fixture
def nodes(whole, request):
    """All running, whatever the last test did to them, but for a test with `one_worker`."""
    workers = sorted(whole.nodes.workers, key=lambda worker: not worker.running)
    count = getattr(request, "param", len(workers))
    for worker in workers[count:]:
        worker.stop()
    for daemon in (whole.postgres, whole.temporal, *whole.nodes.servers, *workers[:count]):
        daemon.start()
    yield whole.nodes
    for node in whole.nodes.nodes:
        node.send(signal.SIGCONT)
        print(f"--- {node.data.name}\n{node.log.read_text()[-3000:]}")


@pytest.fixture
def rig(whole, nodes):
    return whole.rig


@pytest.fixture
def client(nodes):
    return nodes.servers[0].client


@pytest.fixture
def other(nodes):
    return nodes.servers[1].client


@pytest.fixture
def session(rig, client):
    made = client.create_session(repository=str(rig.workspace), secrets={"DEPLOY_KEY": SECRET}).id
    yield made
    client.remove_session(made, force=True)


def workers_of(nodes, client, session):
    """The session's worker, then the other."""
    placed = client.session(session).worker
    return sorted(nodes.workers, key=lambda worker: worker.id != placed)


def run_shell(client, model, session, command):
    model.script(shell(command), say("done"))
    turn = client.run(session, f"run {command}")
    assert turn.status == "completed", turn
    return model.requests[-1].tool_outputs[-1].partition("Output:\n")[2]


def hang(client, model, session, *before, prompt="the turn in flight"):
    gate = Gate()
    model.script(*before, say("half ", gate, "whole"))
    turn = client.send(session, prompt)
    until(client, turn, "message.delta")
    return turn, gate


def sql(whole, query, *parameters):
    with psycopg.connect(whole.postgres.url()) as connection:
        return connection.execute(query, parameters).fetchall()


def notices(client, session):
    codes = [event.data["code"] for event in history(client, session, "notice")]
    # That one depends on how quick the machine is.
    return [code for code in codes if code != "waiting"]


def test_any_server_streams_and_controls_any_session(rig, client, other, model, session):
    (rules := rig.codex_home / "rules").mkdir(exist_ok=True)
    (rules / "ask.rules").write_text('prefix_rule(pattern=["uname"], decision="prompt")')
    model.script(shell("uname"))
    gate = Gate()
    model.script(say("one ", gate, "two"), say("steered"))
    turn = client.send(session, "begin")
    other.approve(session, until(other, turn, "approval.requested").data["id"])
    until(other, turn, "message.delta")
    other.steer(session, "change course")
    until(client, turn, "steer.applied")
    gate.open()
    assert client.wait(turn).status == "completed"
    assert "change course" in model.requests[-1].text

    # Too large for a notification to carry.
    turn, gate = hang(other, model, session, prompt=os.urandom(8000).hex())
    client.interrupt(session)
    assert (other.wait(turn).status, other.wait(turn).partial) == ("interrupted", "half ")
    gate.open()
    seen = history(client, session)
    assert history(other, session)[: len(seen)] == seen
    assert [event.type for _, event in other.feed(follow=False) if event.session_id == session].count(
        "turn.ended"
    ) == 2


def test_a_cluster_takes_no_folder_and_no_callers_shell(rig, client, model, session):
    with refused("repository_required"):
        client.create_session(rig.workspace)
    with refused("invalid_request"):
        client.update_session(session, writable=[str(rig.workspace)])
    hostile = {"PATH": "/nowhere", "CODEX_HOME": "/nowhere"}
    client.update_session(session, shell=hostile)
    model.script(shell("echo $PATH"), say("done"))
    assert client.run(session, "path", options={"shell": hostile}).reply == "done"
    assert rig.env["PATH"] in model.requests[-1].tool_outputs[-1]


def test_a_lost_workers_turn_is_lost_and_the_next_goes_on_from_the_last_ended_one(
    whole, nodes, client, other, model, session
):
    run_shell(
        client, model, session, "echo kept > new; chmod +x new; ln -s new link; rm README.md; touch ignored"
    )
    first, second = workers_of(nodes, client, session)
    turn, gate = hang(client, model, session, shell("echo unsaved > new; touch stray"))
    queued = client.send(session, "queued behind it")
    (survivor,) = (
        p for p in codex_processes(first) if p.environ()["TURNKEEPER_PROCESS"] == home_of(whole, session)
    )
    first.stop(signal.SIGKILL)

    lost = other.wait(turn)
    assert (lost.status, lost.error.code, lost.partial, lost.reply) == ("lost", "worker_lost", "half ", None)
    assert other.session(session).held_turns == [queued.id]
    gate.open()
    other.cancel(session, queued.id)
    seen = run_shell(other, model, session, 'ls -F; cat new; test -n "$DEPLOY_KEY" && echo has the secret')
    assert seen.split("\n") == ["large", "link@", "new*", "kept", "has the secret", ""]
    told = model.requests[-1].text
    assert "echo kept" in told and "lost with its machine" in told and "the turn in flight" not in told
    assert (other.session(session).worker, notices(other, session)) == (
        second.id,
        ["save_skipped", "worker_lost"],
    )

    # The other worker had this process's record, and only this machine may act on it.
    assert survivor.is_running()
    first.start()
    eventually(lambda: not homes(first) and not (first.data / "sessions" / session).exists())
    assert survivor not in codex_processes(first) and (
        not survivor.is_running() or survivor.status() == "zombie"
    )


def home_of(whole, session):
    ((state,),) = sql(whole, "SELECT state FROM sessions WHERE id = %s", session)
    return json.loads(state)["codex"]["process"]["home"]


def test_a_frozen_worker_is_replaced_and_on_thawing_writes_nothing_and_ends_its_codex(
    whole, nodes, client, model, session
):
    turn, gate = hang(client, model, session)
    frozen, _ = workers_of(nodes, client, session)
    home = frozen.data / "homes" / home_of(whole, session)
    frozen.send(signal.SIGSTOP)
    gate.open()

    assert client.wait(turn).error.code == "worker_lost"
    # The thread of a lost first turn was never saved, so there is none to resume.
    assert client.run(session, "go on").reply == "ok"
    before = history(client, session)
    frozen.send(signal.SIGCONT)
    eventually(lambda: not home.exists())
    assert history(client, session) == before


def test_a_worker_that_alone_is_cut_off_from_the_database_is_replaced(whole, nodes, client, model, session):
    turn, gate = hang(client, model, session)
    cut_off, reaching = workers_of(nodes, client, session)
    home = cut_off.data / "homes" / home_of(whole, session)
    with whole.postgres.shut_out(cut_off.database_user):
        assert client.wait(turn).error.code == "worker_lost"
        assert client.session(session).worker == reaching.id
    gate.open()
    eventually(lambda: not home.exists())


def test_the_agents_commits_and_index_outlast_an_undo_and_its_worker(nodes, client, other, model, session):
    look = "git log -1 --format=%s; git status -s"
    run_shell(client, model, session, "touch a b; git add a; git commit -qm Saved; git add b")
    run_shell(client, model, session, "touch c")
    other.undo(session)
    assert run_shell(client, model, session, look) == "Saved\nA  b\n"
    first, _ = workers_of(nodes, client, session)
    first.stop(signal.SIGKILL)
    assert run_shell(other, model, session, look) == "Saved\nA  b\n"


def test_a_drained_worker_finishes_its_turn_and_its_queue_goes_on_elsewhere(
    rig, nodes, client, model, session
):
    turn, gate = hang(client, model, session, shell("echo work > file"))
    model.script(shell("cat file"), say("moved"))
    queued = client.send(session, "next")
    leaving, staying = workers_of(nodes, client, session)
    drain = subprocess.Popen(
        rig.command("worker", "--drain", "--json"), env=leaving.variables, stdout=subprocess.PIPE
    )
    eventually(lambda: "exiting: drain" in leaving.log.read_text())
    gate.open()

    assert json.loads(drain.communicate()[0]) == {"drained": True}
    assert [client.wait(each).reply for each in (turn, queued)] == ["half whole", "moved"]
    assert "work" in model.requests[-1].tool_outputs[-1]
    assert (client.session(session).worker, notices(client, session), homes(leaving)) == (
        staying.id,
        ["moved"],
        [],
    )
    eventually(lambda: not leaving.running)
    eventually(lambda: not processes_under(leaving.data))
    assert "No worker" in subprocess.check_output(
        rig.command("worker", "--drain"), env=nodes.servers[0].variables, text=True
    )


@one_worker
def test_a_worker_that_restarts_in_time_adopts_its_codex(nodes, client, model, session):
    run_shell(client, model, session, "touch ignored")
    worker, _ = workers_of(nodes, client, session)
    for how in (signal.SIGTERM, signal.SIGKILL):
        turn, gate = hang(client, model, session)
        asked = len(model.requests)
        worker.stop(how)
        gate.open()
        worker.start()
        assert (client.wait(turn).reply, len(model.requests)) == ("half whole", asked)
    assert run_shell(client, model, session, "ls ignored") == "ignored\n"
    assert notices(client, session) == ["save_skipped"]


@one_worker
def test_turns_ride_out_postgresql_and_temporal_and_one_accepted_without_temporal_still_runs(
    whole, rig, nodes, client, other, model, session
):
    turn, gate = hang(client, model, session)
    whole.postgres.stop(signal.SIGQUIT)
    gate.open()
    whole.postgres.start()
    assert other.wait(turn).reply == "half whole"

    whole.temporal.stop()
    assert client.run(session, "an awake session needs no Temporal").reply == "ok"
    waiting = client.send(client.create_session(repository=str(rig.workspace)).id, "placed later")
    until(other, waiting, "notice", code="waiting")
    whole.temporal.start()
    assert other.wait(waiting).reply == "ok"
    client.remove_session(waiting.session_id)


def test_a_workflow_lasts_while_its_session_is_awake_and_comes_back_if_it_is_ended_by_hand(
    whole, nodes, client, model, session
):
    def workflow(act):
        async def run():
            return await act(
                (await TemporalClient.connect(whole.temporal.address)).get_workflow_handle(session)
            )

        return asyncio.run(run())

    def status():
        return workflow(lambda handle: handle.describe()).status.name

    turn, gate = hang(client, model, session)
    workflow(lambda handle: handle.terminate())
    eventually(lambda: status() == "RUNNING")
    gate.open()
    assert client.wait(turn).reply == "half whole"
    client.sleep(session)
    eventually(lambda: status() == "COMPLETED")


def test_diff_undo_fork_handoff_and_bundle_work_from_any_server(rig, client, other, model, session):
    run_shell(client, model, session, "echo one > a; touch ignored")
    assert [file.path for file in client.diff(session).files] == ["a"]
    run_shell(client, model, session, "echo two > a; echo b > b")
    assert [file.path for file in client.diff(session).files] == ["a", "b"]
    fork = other.fork(session)
    other.undo(session)

    assert run_shell(client, model, session, "cat a b ignored 2>&-") == "one\n"
    assert run_shell(client, model, session, "ls ignored") == "ignored\n"
    assert run_shell(client, model, fork.id, "cat a b") == "two\nb\n"
    assert "echo two" in model.requests[-1].text
    assert notices(client, fork.id) == ["forked", "restored"]
    client.remove_session(fork.id, force=True)
    assert [item.path for item in other.save_bundle(session, rig.root / "all.bundle").skipped] == ["ignored"]
    with refused("work_unsaved") as kept:
        other.remove_session(session)
    assert kept.value.problem.context["paths"] == ["ignored"]
    (removed,) = other.trash(session=fork.id).items
    assert removed.paths == ["a", "b"]
    with refused("invalid_request"):
        other.restore_from_trash(removed.id, directory=rig.root)
    replaced = other.restore_from_trash(removed.id, session=session).trash
    assert run_shell(client, model, session, "cat a b; rm b") == "two\nb\n"
    client.restore_from_trash(replaced)
    assert client.empty_trash(removed.id).entries == 1 and not other.trash(session=fork.id).items

    clone = rig.root / "clone"
    rig.git("clone", "-q", str(rig.workspace), str(clone))
    assert rig.cli("bundle", session, "-o", "../work.bundle", cwd=clone).returncode == 0
    rig.git("pull", "-q", "../work.bundle", cwd=clone)
    assert rig.git("diff", "--name-only", "origin/main", cwd=clone) == "a\n"
    client.create_handoff(session, rig.root / "handoff.zip")
    handoff = zipfile.ZipFile(rig.root / "handoff.zip")
    assert any(b"echo two" in handoff.read(name) for name in handoff.namelist() if "rollout" in name)
    assert b"one\n" in map(handoff.read, handoff.namelist())


def test_a_checkout_stands_for_its_remote_and_a_thread_moves_in_with_its_uncommitted_work(
    rig, client, other, model
):
    checkout = rig.root / "checkout"
    rig.git("clone", "-q", str(rig.workspace), str(checkout))
    assert rig.cli("run", "-s", "first", "--worktree", "hello", cwd=checkout).stdout == "ok\n"
    assert client.session("first").source.commit == rig.git("rev-parse", "HEAD").strip()
    client.remove_session("first")
    (checkout / "README.md").write_text("not committed\n")
    refusal = rig.cli("run", "hello", cwd=checkout)
    assert refusal.returncode == 2 and "would lack your changes to README.md" in refusal.stderr

    codex = [find_codex(rig.env.get("TURNKEEPER_CODEX")), "exec", "my bird is the heron"]
    subprocess.run(codex, cwd=checkout, env=rig.env, input=b"", capture_output=True, check=True)
    imported = rig.cli("import", "--last", "-s", "imported", cwd=checkout)
    assert imported.returncode == 0, imported.stderr
    client.create_handoff("imported", file := rig.root / "again.zip")
    upload = client.upload_handoff(file)
    with refused("repository_required"):
        other.resume_handoff(upload, checkout)
    resumed = other.resume_handoff(upload, repository=str(rig.workspace))
    with refused("not_found"):
        client.resume_handoff(upload, repository=str(rig.workspace))

    assert (resumed.same_thread, resumed.status_differs) == (True, [])
    assert run_shell(client, model, resumed.session.id, "cat README.md") == "not committed\n"
    assert "my bird is the heron" in model.requests[-1].text
    with refused("work_unsaved"):
        other.remove_session(resumed.session.id)
    client.save_bundle(resumed.session.id, rig.root / "resumed.bundle")
    other.remove_session(resumed.session.id)


def test_a_session_whose_clone_failed_has_no_work_to_guard(rig, client):
    session = client.create_session(repository=str(rig.workspace), ref="f" * 40).id
    assert client.run(session, "go").error.code == "repository_invalid"
    client.remove_session(session)


def test_changes_of_options_on_two_servers_at_once_all_hold(nodes, client, session):
    def change(number):
        nodes.servers[number % 2].client.update_session(session, env={f"N{number}": "set"})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(change, range(12)))
    assert len(client.session(session).env) == 12


def test_a_save_holds_only_what_is_new_and_no_secret_or_file_in_the_clear(whole, client, model, session):
    def saved_bytes():
        query = "SELECT sum(length(data)) FROM saved_pieces WHERE session_id = %s"
        return sql(whole, query, session)[0][0]

    run_shell(client, model, session, "echo $DEPLOY_KEY; head -c 300000 /dev/urandom > noise")
    first = saved_bytes()
    run_shell(client, model, session, "echo a-line-of-work > small")

    # The noise is there twice, in a checkpoint and in the work tree; the cloned megabyte is not there.
    assert 600_000 < first < 700_000
    assert saved_bytes() - first < 10_000
    dump = sql(
        whole,
        "SELECT data FROM saved_pieces UNION SELECT value FROM sealed UNION SELECT options FROM sessions",
    )
    assert not [row for (row,) in dump if SECRET.encode() in row or b"a-line-of-work" in row]


def test_two_servers_publish_each_record_to_kafka_once_and_in_order(whole, rig, tmp_path):
    with closing(open_broker()) as broker:
        topic = broker.topic()
        kafka = {"BROKERS": broker.address, "FRAMES_TOPIC": topic, "EVENTS_TOPIC": broker.topic()}
        env = rig.env | {f"TURNKEEPER_KAFKA_{name}": value for name, value in kafka.items()}
        with LocalCluster(
            tmp_path, env, whole.postgres.new_database(), whole.temporal.address, workers=0
        ) as pair:
            clients = [server.client for server in pair.servers]
            session = clients[0].create_session(repository=str(rig.workspace)).id
            for number in range(20):
                clients[number % 2].update_session(session, metadata={"number": str(number)})
            eventually(lambda: clients[0].kafka_status().lag == 0)
        assert [int(dict(message.headers())["number"]) for message in broker.messages(topic)] == list(
            range(1, 22)
        )


def test_files_go_in_by_one_server_and_come_out_by_another(rig, client, other, model):
    session = client.create_session(empty=True).id
    client.upload_file(session, ".gitignore", b"ignored\n")
    other.upload_file(session, "in", b"first\n")
    assert run_shell(client, model, session, "cp in out; cat in") == "first\n"
    assert other.read_file(session, "out") == b"first\n"
    replaced = client.upload_file(session, "in", b"second\n")
    assert run_shell(client, model, session, "cat in") == "second\n"
    with refused("invalid_request"):
        other.upload_file(session, "ignored/file", b"no worker would get this")
    other.restore_from_trash(replaced.trash)
    assert client.read_file(session, "in") == b"first\n"
    assert [item.path for item in other.list_files(session).items] == [".gitignore", "in", "out"]
    client.remove_session(session, force=True)


def test_two_servers_send_each_message_once_and_take_over_from_each_other(
    whole, nodes, client, other, session
):
    with receiving(client, "turn.ended") as receiver:
        turns = [(client, other)[number % 2].run(session, "/pwd").id for number in range(4)]
        assert [each["data"]["event"]["turn_id"] for each in receiver.wait_for("turn.ended", 4)] == turns
        eventually(lambda: not sql(whole, "SELECT 1 FROM webhook_messages"))
        ((box,),) = sql(whole, "SELECT value FROM sealed WHERE key = %s", receiver.webhook.id)
        assert b"whsec_" not in box

        sender, heir = nodes.servers
        heir.stop()
        crashed = threading.Event()
        receiver.answer = lambda _: 200 if crashed.is_set() else crashed.wait() and 500
        last = client.run(session, "/pwd").id
        eventually(lambda: len(receiver.deliveries) == 5)
        sender.stop(signal.SIGKILL)
        crashed.set()
        heir.start()
        assert receiver.wait_for("turn.ended", 5)[-1]["data"]["event"]["turn_id"] == last
        sender.start()


def test_a_dump_of_the_database_is_all_that_a_new_cluster_needs_even_with_a_new_key(
    whole, rig, nodes, client, model, session, tmp_path
):
    run_shell(client, model, session, "echo kept > file")
    turn, gate = hang(client, model, session)
    programs, restored = postgres_programs(), whole.postgres.new_database()
    with receiving(client) as receiver:
        dump = subprocess.check_output([programs / "pg_dump", "-Fc", whole.postgres.url()])
    subprocess.run([programs / "pg_restore", "-d", restored], input=dump, check=True)
    gate.open()

    env = nodes.env | {"TURNKEEPER_VAULT_KEY": "new" * 11, "TEMPORAL_NAMESPACE": Temporal.OTHER_NAMESPACE}
    rekeying = {
        "TURNKEEPER_DATABASE_URL": restored,
        "TURNKEEPER_SPARE_VAULT_KEY": nodes.env["TURNKEEPER_VAULT_KEY"],
    }
    subprocess.run(rig.command("rekey"), env=env | rekeying, check=True)
    with LocalCluster(tmp_path, env, restored, whole.temporal.address, servers=1, workers=1) as new:
        client = new.servers[0].client
        assert client.wait(turn).status == "lost"
        assert run_shell(client, model, session, "cat file; echo $DEPLOY_KEY") == f"kept\n{SECRET}\n"
        assert "echo kept" in model.requests[-1].text
        assert [webhook.url for webhook in client.webhooks().items] == [receiver.url]


@pytest.mark.timeout(600)
def test_no_turn_or_file_is_lost_or_doubled_while_every_part_fails_in_turn(whole, nodes, model, monkeypatch):
    monkeypatch.setattr(model, "fallback", work_then_answer)
    assert upheaval(whole, model, seed=1, sessions=1, rounds=1)["completed"]


def test_a_batch_runs_in_clones_that_are_set_up_and_landing_names_the_bundle(whole, nodes, model):
    rig = whole.rig
    file = rig.root / "tasks.toml"
    file.write_text(
        f'repository = "{rig.workspace}"\nsetup = "echo ready > ignored"\ncheck = "cmp ignored copy"\n'
        '[[task]]\nname = "in-batch"\nprompt = "copy what was set up"\n'
    )
    model.script(shell("cp ignored copy"), say("Copied."), when="copy what was set up")
    with receiving(nodes.servers[0].client, "task.*") as receiver:
        done = rig.cli("task", "run", "-f", str(file))
        statuses = [message["data"]["task"]["status"] for message in receiver.wait_for("task.ended")]
    assert statuses == ["queued", "running", "passed"]

    assert done.returncode == 0 and "1 passed" in done.stdout, done
    assert "turnkeeper bundle" in rig.cli("task", "land", "in-batch").stderr
    assert "[repositories" in rig.cli("trust").stderr


def test_a_task_is_reviewed_discarded_and_restored_in_another_server_s_console(
    rig, client, other, model, session
):
    model.script(shell("echo done > reviewed"), say("Wrote it."), when="write for review")
    client.create_task("write for review", repository=str(rig.workspace), name="reviewed")
    with chromium(need(shutil.which("chromium"), "chromium is not on PATH")) as browser:
        page = signed_in(browser.new_context(), other)
        expect(row := page.get_by_role("link", name="reviewed")).to_be_visible()
        row.click()
        expect(page.locator(".file .added")).to_have_text(["done"])
        confirm(page, "Discard")
        expect(page.locator("#news")).to_have_text("Removed reviewed.")
        page.get_by_role("link", name="Trash").click()
        page.locator("summary").first.click()
        page.get_by_label("Into a session").first.fill(session)
        confirm(page, "Restore")
        expect(page.locator("#news")).to_contain_text("Restored")
        go(page, f"{other.endpoint.url}/sessions/{session}/files/reviewed")
        expect(page.locator(".code tr")).to_have_text(["done"])


def test_two_servers_serve_each_due_time_of_a_schedule_once(rig, client, other, model):
    rig.git("branch", "nightly")
    checkout = rig.root / "nightly"
    rig.git("clone", "--quiet", "--branch", "nightly", str(rig.workspace), str(checkout))
    gate = Gate()
    model.script(say("Nothing", gate, " to do."), when="Tidy up")
    added = rig.cli("trigger", "add", "often", "--cron", "* * * * * *", "--json", "Tidy up", cwd=checkout)
    assert json.loads(added.stdout)["task"]["ref"] == "nightly", added.stderr
    # The other server would otherwise hear of it only at its next heartbeat.
    other.resume_trigger("often")
    eventually(lambda: client.tasks(batch="often").items)
    rig.git("branch", "-D", "nightly")
    gate.open()
    eventually(lambda: other.trigger("often").status == "paused")

    runs = [run for run in client.trigger_runs("often").items if run.status != "skipped"]
    assert [run.status for run in runs] == ["error", "error", "error", "unchanged"]
    assert len({run.time[:19] for run in runs}) == 4
    assert len(other.tasks(batch="often").items) == 1
    client.remove_trigger("often")


def test_another_agent_fails_over_with_its_own_conversation(rig, nodes, client, model):
    need(shutil.which(PROGRAMS["gemini"]), "Gemini CLI is not installed")
    session = client.create_session(repository=str(rig.workspace), agent="gemini").id
    model.script(shell("echo kept > note"), say("The heron it is."))
    assert client.run(session, "pick a bird").status == "completed"
    turn, _ = hang(client, model, session)
    first, second = workers_of(nodes, client, session)
    first.stop(signal.SIGKILL)
    assert client.wait(turn).error.code == "worker_lost"

    model.script(shell("cat note"))
    assert client.run(session, "which bird?").status == "completed"
    last = model.requests[-1]
    assert "The heron it is." in last.text and "the turn in flight" not in last.text
    assert "kept" in last.tool_outputs[-1]
    assert (client.session(session).worker, notices(client, session)) == (second.id, ["worker_lost"])
    client.remove_session(session, force=True)
