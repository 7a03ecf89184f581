import asyncio
import json
import random
import socket
from contextlib import closing
from types import SimpleNamespace

import msgspec
import pytest
from confluent_kafka import Consumer, KafkaError, Producer
from hypothesis import given
from hypothesis import strategies as st
from kafka.broker import open_broker
from stored import journal, query
from support import eventually, history, http, refused

from turnkeeper.api.replay import Selection
from turnkeeper.client.local import LocalServer
from turnkeeper.journal.decisions import notice
from turnkeeper.kafka.clients import build_client_options, new_producer
from turnkeeper.kafka.messages import FRAME_SCHEMA, Joiner, Message, split_to_fit
from turnkeeper.kafka.publisher import Publisher
from turnkeeper.kafka.reader import open_reader
from turnkeeper.kafka.rebuilding import publish_batches, rebuild_events
from turnkeeper.kafka.sender import Sender
from turnkeeper.replay.rebuild import Replay
from turnkeeper.runtime.context import open_storage
from turnkeeper.settings import Settings, load_settings
from turnkeeper.store.outbox import Outbox
from turnkeeper.testing import Gate, Rig, ScriptedModel, say
from turnkeeper.testing.rig import PROVIDER_KEY

MARKS = {"received": b"<", "sent": b">", "decided": b"="}


@pytest.fixture
def broker():
    with closing(open_broker()) as opened:
        yield opened


def connect(rig, broker):
    topics = SimpleNamespace(frames=broker.topic(), events=broker.topic(), debug=broker.topic())
    rig.env["TURNKEEPER_KAFKA_BROKERS"] = broker.address
    rig.env |= {f"TURNKEEPER_KAFKA_{kind.upper()}_TOPIC": name for kind, name in vars(topics).items()}
    return topics


def caught_up(client):
    eventually(lambda: client.kafka_status().lag == 0)


def first_deliveries(broker, topic, session):
    """A session's messages as a consumer that drops duplicates sees them."""
    seen = {}
    for message in broker.messages(topic):
        if message.key().decode() == session:
            headers, value = dict(message.headers()), json.loads(message.value())
            assert headers["schema"].decode() == value.pop("schema")
            assert seen.setdefault(int(headers["number"]), value) == value
    assert list(seen) == list(range(1, len(seen) + 1))
    return list(seen.values())


def assert_all_published(rig, broker, topics, session):
    frames = first_deliveries(broker, topics.frames, session)
    assert [(MARKS[frame["kind"]], frame["frame"]) for frame in frames] == [
        (record[:1], json.loads(record[1:])) for record in journal(rig, session)
    ]
    assert first_deliveries(broker, topics.events, session) == msgspec.to_builtins(
        history(rig.client, session)
    )


def lines(done):
    assert done.returncode == 0, done.stderr + done.stdout
    return [json.loads(line) for line in done.stdout.splitlines()]


def without_provenance(events):
    return [{name: value for name, value in event.items() if name != "provenance"} for event in events]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Two sessions, published, and no server."""
    root = tmp_path_factory.mktemp("kafka")
    with closing(open_broker()) as broker, ScriptedModel() as model, Rig(root, model.url) as rig:
        topics, client = connect(rig, broker), rig.client
        one, two = (client.create_session(rig.workspace).id for _ in range(2))
        model.script(say("the key is ", PROVIDER_KEY), say("second 世界\x1b[2J"))
        client.run(one, "first")
        client.run(one, "second", trace_id="traced")
        client.run(two, "other")
        for session in (one, two):
            client.sleep(session)
        caught_up(client)
        for session in (one, two):
            assert_all_published(rig, broker, topics, session)
        events = msgspec.to_builtins(history(client, one))
        rig.kill_server()
        yield SimpleNamespace(rig=rig, broker=broker, topics=topics, one=one, two=two, events=events)
        assert LocalServer(rig.env).holder() is None


def test_no_secret_reaches_a_topic(world):
    for topic in (world.topics.frames, world.topics.events):
        text = b"".join(message.value() for message in world.broker.messages(topic))
        assert b"[redacted]" in text and PROVIDER_KEY.encode() not in text


def test_tail_reads_a_topic_and_a_saved_tail_replays(world, tmp_path):
    cli = world.rig.cli
    shown = cli("kafka", "tail").stdout
    assert f"{world.one} 1 turn.queued" in shown and world.two in shown and "\x1b" not in shown
    assert len(lines(cli("kafka", "tail", "--follow", "-n", "3", "--json"))) == 3
    for topic in ("frames", "events"):
        (tmp_path / topic).write_text(
            cli("kafka", "tail", "--topic", topic, "--json").stdout, encoding="utf-8"
        )
        replayed = lines(cli("replay", str(tmp_path / topic), "--session", world.one, "--json"))
        assert without_provenance(replayed) == world.events


def test_replay_rebuilds_the_stored_events_by_session_or_trace_and_can_publish_them(world):
    done = world.rig.cli("kafka", "replay", "--session", world.one, "--json", "--publish")
    assert without_provenance(lines(done)) == world.events
    assert json.loads(done.stderr)["complete"] is True
    debug = [json.loads(message.value()) for message in world.broker.messages(world.topics.debug)]
    assert debug == [{"schema": "turnkeeper.rebuilt.v1", **event} for event in lines(done)]

    traced = world.rig.cli("kafka", "replay", "--trace", "traced").stdout
    assert "second 世界" in traced and "first" not in traced and "> other" not in traced
    missing = world.rig.cli("kafka", "replay", "--session", "ses_none", "--json")
    assert (missing.returncode, json.loads(missing.stdout)["code"]) == (2, "session_not_found")


def test_replay_drops_duplicates_and_is_partial_after_a_gap_or_a_limit(world, monkeypatch):
    frames = [m for m in world.broker.messages(world.topics.frames) if m.key().decode() == world.one]
    delta = next(at for at, message in enumerate(frames) if b"agentMessage/delta" in message.value())

    def replay(messages, *arguments):
        monkeypatch.setitem(world.rig.env, "TURNKEEPER_KAFKA_FRAMES_TOPIC", topic := world.broker.topic())
        producer = Producer({"bootstrap.servers": world.broker.address, "enable.idempotence": True})
        for message in messages:
            producer.produce(topic, message.value(), message.key())
        assert producer.flush(60) == 0
        done = world.rig.cli("kafka", "replay", "--session", world.one, "--json", *arguments)
        return lines(done), json.loads(done.stderr)

    events, summary = replay(frames[:20] + frames[5:], "-n", str(len(frames) + 15))
    assert without_provenance(events) == world.events
    assert (summary["complete"], summary["passed_over"]["duplicate"]["count"]) == (True, 15)
    events, summary = replay(frames[:delta] + frames[delta + 1 :])
    assert not summary["complete"] and events[0]["provenance"]["complete"] is False
    events, summary = replay(frames, "-n", str(delta))
    assert summary["partial"] == [f"the limit of {delta} messages was reached"]


def test_a_time_limit_marks_a_reading_as_short(world):
    with open_reader({"bootstrap.servers": world.broker.address}, world.topics.frames) as reader:
        ends = iter(reader.read(seconds=60))
        assert next(ends)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("turnkeeper.kafka.reader.time", SimpleNamespace(monotonic=lambda: 1e18))
            assert list(ends) == []
    assert reader.shortfalls == ["the time limit was reached"]


def test_rebuilt_events_never_go_to_a_live_topic_under_any_name(world, monkeypatch):
    def refusal(*arguments):
        done = world.rig.cli("kafka", "replay", "--session", world.one, "--json", "--publish", *arguments)
        return done.returncode, json.loads(done.stdout)["code"]

    assert refusal("--to", world.topics.frames) == (2, "live_topic")
    assert refusal("--to", "turnkeeper.events.v1") == (2, "live_topic")
    # This shell is told that the live topic is the debug one.
    monkeypatch.setitem(world.rig.env, "TURNKEEPER_KAFKA_EVENTS_TOPIC", "elsewhere")
    monkeypatch.setitem(world.rig.env, "TURNKEEPER_KAFKA_DEBUG_TOPIC", world.topics.events)
    assert refusal() == (2, "live_topic")
    assert first_deliveries(world.broker, world.topics.events, world.one) == world.events


def test_an_outage_in_mid_turn_holds_up_no_turn_and_keeps_the_server_until_it_is_over(rig, model, broker):
    topics, gate = connect(rig, broker), Gate()
    rig.env["TURNKEEPER_LEAVE_AFTER"] = "0.5"
    client, server = rig.client, LocalServer(rig.env)
    session = client.create_session(rig.workspace).id
    model.script(say("before ", gate, *["after "] * 500))
    turn = client.send(session, "talk")
    gate.wait_until_reached()
    caught_up(client)
    broker.set_down()
    gate.open()

    assert client.wait(turn).status == "completed"
    # Until Codex has gone, the journal can still grow.
    client.sleep(session)
    holder = server.holder()
    status = eventually(lambda: (now := client.kafka_status()).error and now)
    assert status.lag > 500 and status.sessions_behind == 1 and status.oldest_seconds > 0
    assert f"turnkeeper_kafka_lag_records {client.kafka_status().lag}.0" in http(rig).get("/metrics").text
    with pytest.raises(AssertionError, match="never happened"):
        eventually(lambda: server.holder() != holder, timeout=2)
    broker.set_up()
    eventually(lambda: server.holder() is None)
    assert query(rig, "SELECT records - published FROM sessions JOIN outbox ON id = session_id") == [(0,)]
    assert_all_published(rig, broker, topics, session)


def test_what_a_killed_server_had_not_delivered_is_kept_from_rm_and_sent_by_the_next(rig, broker):
    topics = connect(rig, broker)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        rig.env["TURNKEEPER_KAFKA_BROKERS"] = f"127.0.0.1:{closed.getsockname()[1]}"
        session = rig.client.create_session(rig.workspace).id
        assert rig.client.run(session, "hello").status == "completed"
        with refused("unpublished"):
            rig.client.remove_session(session)
        rig.kill_server()
        rig.client.sessions()
        assert rig.cli("stop").returncode == 0
    del rig.env["TURNKEEPER_KAFKA_BROKERS"]
    with refused("unpublished"):
        rig.client.remove_session(session)
    rig.kill_server()

    rig.env["TURNKEEPER_KAFKA_BROKERS"] = broker.address
    caught_up(rig.client)
    assert_all_published(rig, broker, topics, session)
    rig.client.remove_session(session)
    fresh = rig.client.create_session(rig.workspace).id
    rig.client.remove_session(fresh)
    frames = [record["frame"] for record in first_deliveries(broker, topics.frames, fresh)]
    # After closing it, `rm` holds the session while its files go to the trash.
    assert [frame["decision"] for frame in frames[-3:]] == ["Closed", "Reserved", "Reserved"]
    assert frames[-1]["ended"]


def publish(tmp_path, broker, texts, *, frames):
    """Publishes one session of notices, without a server. Returns its events as a reader gets them."""
    settings = Settings(
        home=tmp_path,
        kafka_brokers=broker.address,
        kafka_frames_topic=frames,
        kafka_events_topic=broker.topic(),
    )

    async def run(storage):
        await storage.journal.create("ses_1", [], name=None, workspace="/")
        for text in texts:
            await storage.journal.record("ses_1", notice("test", text))
        running = asyncio.create_task(Publisher(settings, storage.journal).run())
        while (await Outbox(storage.database).lag()).records:
            await asyncio.sleep(0.05)
        running.cancel()

    with open_storage(settings) as storage:
        asyncio.run(run(storage))
    found = []
    for topic, number in ((frames, "record"), (settings.kafka_events_topic, "seq")):
        with open_reader(build_client_options(settings), topic) as reader:
            values = {value[number]: value for value in (json.loads(each.value) for each in reader.read())}
        assert list(values) == list(range(1, len(texts) + 1)) and not reader.shortfalls
        found.append([value.get("frame", value)["data"]["message"] for value in values.values()])
    return found


def test_a_message_over_the_brokers_limit_arrives_whole_and_in_its_place(tmp_path, broker):
    texts = ["before", random.Random(1).randbytes(600_000).hex(), "after"]
    frames = broker.topic(limit=300_000)
    assert publish(tmp_path, broker, texts, frames=frames) == [texts, texts]
    assert max(len(message.value()) for message in broker.messages(frames)) < 300_000


@pytest.mark.parametrize("fault", [KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.NOT_ENOUGH_REPLICAS])
def test_nothing_overtakes_a_message_that_the_broker_refused(tmp_path, broker, fault):
    texts = [f"{number} " + "x" * 300_000 for number in range(5)]
    broker.fail_next(0, fault, 0, fault)
    assert publish(tmp_path, broker, texts, frames=broker.topic()) == [texts, texts]


def test_a_topic_that_the_broker_does_not_create_is_named(broker):
    with closing(Sender({"bootstrap.servers": broker.address})) as sender:
        topic = broker.missing_topic()
        assert sender.send([[Message(topic, "ses_1", FRAME_SCHEMA, 1, b"{}")]]) == [False]
        assert sender.error == f"{topic}: Broker: Unknown topic or partition"


def test_a_failed_publish_leaves_no_client_and_the_consumer_is_stopped_before_it_is_closed(
    world, monkeypatch
):
    calls = []

    def watched(base, *names):
        def method(name):
            return lambda self: (calls.append(f"{base.__name__}.{name}"), getattr(base, name)(self))[1]

        return type(base.__name__, (base,), {name: method(name) for name in names})

    monkeypatch.setattr("confluent_kafka.Consumer", watched(Consumer, "unassign", "close"))
    monkeypatch.setattr("confluent_kafka.Producer", watched(Producer, "close"))
    options, run = {"bootstrap.servers": world.broker.address}, Replay("kafka", Selection(world.one))
    debug = world.broker.topic()
    world.broker.fail_next(KafkaError.TOPIC_AUTHORIZATION_FAILED)
    with refused("kafka_unavailable") as caught, open_reader(options, world.topics.frames) as reader:
        list(publish_batches(rebuild_events(reader, run, count=1000, seconds=60), options, debug))
    assert caught.value.problem.detail == f"{debug}: Broker: Topic authorization failed"
    assert calls == ["Producer.close", "Consumer.unassign", "Consumer.close"]


@given(st.integers(0, 20_000), st.lists(st.tuples(st.integers(2048, 9000), st.integers(0, 9)), max_size=3))
def test_parts_rejoin_after_any_broken_off_attempts_at_other_sizes(size, attempts):
    message = Message("topic", "ses_1", FRAME_SCHEMA, 7, random.Random(size).randbytes(size))
    joiner, whole = Joiner(), []
    for limit, sent in (*attempts, (3000, None)):
        for part in split_to_fit(message, limit)[:sent]:
            assert len(part.value) <= limit - 500
            whole.append(joiner.take(part.value))
    assert set(whole) - {None} == {message.value} and not joiner.unfinished


def test_sasl_and_tls_settings_pass_through_and_a_wrong_one_is_named(tmp_path, broker):
    config = f'kafka_brokers = "{broker.address}"\n[kafka_options]\nsasl.username = "ann"\n'
    (tmp_path / "config.toml").write_text(config)
    environ = {"TURNKEEPER_HOME": str(tmp_path), "TURNKEEPER_KAFKA_SSL_CA_LOCATION": "/ca.pem"}
    environ["TURNKEEPER_KAFKA_SECURITY_PROTOCOL"] = "carrier pigeon"
    options = build_client_options(load_settings(environ), environ)
    assert (options["sasl.username"], options["ssl.ca.location"]) == ("ann", "/ca.pem")
    with refused("settings_invalid") as caught:
        new_producer(options, print)
    assert "security.protocol" in caught.value.problem.detail
