"""Many sessions at once, many sessions asleep, and sessions that have grown old."""

import asyncio
import re
import selectors
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

import msgspec
import psutil
from figures import interleaved, percentile, report, timed
from model import PACE
from subjects import Floor, Ours, server_of
from turns import TURNKEEPER, first_token

from turnkeeper.cleanup.usage import measure
from turnkeeper.runtime.context import Storage, open_storage
from turnkeeper.sandbox.gateway.control import LOCK
from turnkeeper.settings import load_settings
from turnkeeper.testing import Rig

STREAMED_DELTAS = 300
LONG_REPLY = 100_000
_SENT_AT = re.compile(rb'"(?:text|delta)":"@(\d+\.\d{6}) "')


def sibling(rig: Rig, name: str) -> Rig:
    """Another Turnkeeper, with the same config."""
    other = Rig(rig.root / name, "")
    (other.codex_home / "config.toml").write_bytes((rig.codex_home / "config.toml").read_bytes())
    del other.env["TURNKEEPER_SPARES"]
    return other


def _delays(streams: list[Any], end: bytes) -> list[float]:
    """From the model's writing of each delta to our reading it."""
    delays: list[float] = []
    with selectors.DefaultSelector() as selector:
        for stream in streams:
            selector.register(stream, selectors.EVENT_READ, bytearray())
        while selector.get_map():
            for key, _ in selector.select():
                lines, _, key.data[:] = (key.data + key.fileobj.read1(1 << 16)).rpartition(b"\n")
                now = time.time()
                delays += [now - float(sent) for sent in _SENT_AT.findall(lines)]
                if end in lines:
                    selector.unregister(key.fileobj)
    return delays


def _stream_at_once(
    name: str, start: Callable[[str], object], streams: list[Any], end: bytes, server: psutil.Process | None
) -> None:
    """`start` gives every session the prompt."""
    driver = psutil.Process()
    codexes = [child for child in (server or driver).children() if child.name() == "codex"]
    parts = {"Codex": codexes, "the server": [server] if server else []}
    parts["the model and the readers"] = [driver, min(driver.children(), key=psutil.Process.create_time)]

    def cpu() -> list[float]:
        return [sum(sum(process.cpu_times()[:2]) for process in part) for part in parts.values()]

    # Late enough that every turn has reached the model, so that all stream at once.
    begin = time.time() + 1 + len(codexes) / 6
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(_delays, streams, end)
        start(f"paced {STREAMED_DELTAS} at {begin}")
        time.sleep(max(begin + 1 - time.time(), 0))
        before, seconds = cpu(), timed(lambda: time.sleep(STREAMED_DELTAS * PACE - 2))
        cores = [(now - then) / seconds for then, now in zip(before, cpu(), strict=True)]
        delays = reading.result()
    median, p99 = statistics.median(delays) * 1000, percentile(delays, 0.99) * 1000
    print(f"  {name:<44}median {median:8.1f} ms   p99 {p99:8.1f} ms   n={len(delays)}")
    print("    Cores in use:", ", ".join(f"{part} {use:.2f}" for part, use in zip(parts, cores, strict=True)))


def _streams(rig: Rig, count: int) -> None:
    print(f"\n{count} sessions, each with 50 deltas a second and two readers: model to reader", flush=True)
    folders = [rig.repository(f"w{number}") for number in range(count)]
    api, server = server_of(rig)
    with closing(Ours(api, rig.workspace)) as warm:
        warm.turn("hi")
    before = server.memory_info().rss
    with ExitStack() as stack:
        sessions, readers = [Ours(api, folder) for folder in folders], []
        for session in sessions:
            session.turn("hi")
            session.events.close()
            target = f"{session.path}/events?after={api.call('GET', session.path)['seq']}"
            # Read below the chunked encoding, whose buffer would hide data from the selector.
            readers += [stack.enter_context(api.stream(target)).fp for _ in range(2)]

        def send(prompt: str) -> object:
            return [api.call("POST", f"{session.path}/turns", {"input": prompt}) for session in sessions]

        _stream_at_once("Turnkeeper", send, readers, b'"turn.ended"', server)
        print(f"    The server grew by {(server.memory_info().rss - before) / count / 1e6:.2f} MB a session.")
    print(f"    Stopping them all took {timed(rig.client.stop_server):.1f} s.", flush=True)
    with ExitStack() as stack:
        # Bare, each wakes at every other's start, and a hundred did not start in two minutes.
        floors = [stack.enter_context(closing(Floor(rig, isolated=True))).open(folder) for folder in folders]
        _stream_at_once(
            "Codex, isolated as ours is",
            lambda prompt: [floor.start_turn(prompt) for floor in floors],
            [floor.output for floor in floors],
            b'"turn/completed"',
            None,
        )


def twenty_streams(rig: Rig, rounds: int) -> None:
    _streams(rig, 20)


def fifty_streams(rig: Rig, rounds: int) -> None:
    _streams(rig, 50)


def stalled_readers(rig: Rig, rounds: int) -> None:
    """Readers that never read: first of a reply as it streams, then of the same reply once it is stored."""
    api, server = server_of(rig)
    prompt = f"deltas {LONG_REPLY}"
    with closing(Ours(api, rig.workspace)) as warm:
        warm.turn(prompt)
    print(f"\nThe server's growth for 100 stalled readers of {LONG_REPLY:,} deltas")
    with ExitStack() as stack:
        session = stack.enter_context(closing(Ours(api, rig.workspace)))
        for name, work in (("as it streams", lambda: session.turn(prompt)), ("from the store", lambda: None)):
            before = server.memory_info().rss
            for _ in range(100):
                stack.enter_context(api.stream(f"{session.path}/events"))
            work()
            while server.cpu_percent(interval=0.5) > 5:
                pass
            print(f"  {name:<44}{(server.memory_info().rss - before) / 1e6:8.1f} MB")


def eight_awake(rig: Rig, rounds: int) -> None:
    """PSS divides each shared page among the processes that share it."""
    rig.env["TURNKEEPER_SPARES"] = "0"
    api, server = server_of(rig)
    for _ in range(8):
        Ours(api, rig.workspace, worktree=True).turn("commands 1")
    gateway = psutil.Process(int((rig.data / "sandboxes" / LOCK).read_text()))
    shares: Counter[str] = Counter()
    for process in server.children(recursive=True):
        shares[process.name()] += process.memory_full_info().pss
    shares["the gateway"] = gateway.memory_full_info().pss
    print("\nMemory of an awake session (PSS), with eight awake")
    for name, size in (("in all", shares.total()), *shares.most_common()):
        print(f"  {name:<44}{size / 8e6:8.1f} MB")


def with_storage(rig: Rig, work: Callable[[Storage], Any]) -> None:
    with open_storage(load_settings(rig.env)) as storage:
        asyncio.run(work(storage))


def many_asleep(rig: Rig, rounds: int) -> None:
    """Each session is a copy of the journal of one real turn. Its files are measured once."""

    def fill(target: Rig, count: int) -> int:
        session = target.client.create_session(target.workspace).id
        target.client.run(session, "hi")
        target.client.stop_server()

        async def copy(storage: Storage) -> None:
            past = [(batch.time, batch.records()) async for batch in storage.journal.batches(session)]
            for start in range(1, count, 100):
                names = (f"ses_{number:021x}" for number in range(start, min(start + 100, count)))
                where = {"name": None, "workspace": str(target.workspace), "past": lambda: past}
                await asyncio.gather(*(storage.journal.create(name, [], **where) for name in names))

        with_storage(target, copy)
        return measure(target.data / "sessions" / session)

    def start_up(target: Rig) -> float:
        target.client.stop_server()
        return timed(lambda: target.client.sessions(limit=1))

    def ls(target: Rig) -> float:
        return timed(
            lambda: subprocess.run([TURNKEEPER, "ls"], env=target.env, check=True, capture_output=True)
        )

    with sibling(rig, "many") as many, sibling(rig, "few") as few:
        files = fill(many, 10_000)
        fill(few, 10)
        rows = (many.data / "turnkeeper.db").stat().st_size / 10_000
        both = {"10,000 sleeping sessions": many, "10 sleeping sessions": few}
        for title, work in (("Start-up", start_up), ("`turnkeeper ls`", ls)):
            report(
                title,
                interleaved({name: lambda t=target, m=work: m(t) for name, target in both.items()}, 5),
            )
        print(f"  Each, after one turn: {rows / 1000:.0f} KB of rows and {files / 1000:.0f} KB of files.")


def old_session(rig: Rig, rounds: int) -> None:
    """Codex slows as its thread grows. Our share is our time less that of a bare Codex like ours."""
    api = server_of(rig)[0]
    with ExitStack() as stack:
        subjects = {}
        for age in (1000, 10):
            subjects[f"Turnkeeper, turn {age}"] = ours = stack.enter_context(
                closing(Ours(api, rig.workspace))
            )
            subjects[f"bare Codex, turn {age}"] = floor = stack.enter_context(
                closing(Floor(rig, isolated=True))
            ).open(rig.workspace)
            with ThreadPoolExecutor() as pool:
                list(
                    pool.map(lambda subject, age=age: [subject.turn("hi") for _ in range(age)], (ours, floor))
                )
        firsts = {name: lambda subject=subject: first_token(subject) for name, subject in subjects.items()}
        report("An old session, to first token", interleaved(firsts, rounds, settle=0.1))


def recovery(rig: Rig, rounds: int) -> None:
    frame = {"method": "item/agentMessage/delta", "params": {"itemId": "m", "delta": "word "}}
    thousand = [b"<" + msgspec.json.encode(frame)] * 1000

    def prepare(target: Rig, frames: int) -> None:
        session = target.client.create_session(target.workspace, "s").id
        target.client.stop_server()

        async def grow(storage: Storage) -> None:
            for _ in range(frames // 1000):
                await storage.journal.append(session, lambda _: thousand)

        with_storage(target, grow)
        target.client.run("s", "hi")

    def recover(target: Rig) -> float:
        target.kill_server()
        return timed(lambda: target.client.run("s", "hi"))

    with sibling(rig, "long") as long, sibling(rig, "short") as short:
        prepare(long, 1_000_000)
        prepare(short, 0)
        subjects = {"a million frames": lambda: recover(long), "a short session": lambda: recover(short)}
        report("From `kill -9` to the end of the next turn", interleaved(subjects, 5))


SECTIONS = [twenty_streams, fifty_streams, stalled_readers, eight_awake, many_asleep, old_session, recovery]
