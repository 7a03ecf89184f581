"""What a product built on the API uses: file transfers and webhooks."""

import os
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import SimpleQueue

from figures import interleaved, report, timed
from subjects import server_of

from turnkeeper.files import flush
from turnkeeper.testing import Rig

BACKLOG_TURNS = 500


def _read_peak_memory(rig: Rig) -> str:
    """Linux only."""
    status = Path(f"/proc/{server_of(rig)[1].pid}/status").read_text()
    return f"{int(status.partition('VmHWM:')[2].split()[0]) >> 10} MiB"


def _time_transfers(rig: Rig, size: int, rounds: int) -> dict[str, list[float]]:
    client = rig.client
    session = client.create_session(empty=True).id
    source = rig.root / "source"
    copy = rig.root / "copy"
    with source.open("wb") as file:
        for start in range(0, size, 1 << 20):
            file.write(os.urandom(min(size - start, 1 << 20)))

    def upload(*, replacing: bool) -> float:
        client.empty_trash()
        client.upload_file(session, "file", source if replacing else b"")
        with source.open("r+b") as file:
            file.write(os.urandom(16))
        return timed(lambda: client.upload_file(session, "file", source))

    def download() -> float:
        client.upload_file(session, "file", source)
        copy.unlink(missing_ok=True)
        return timed(lambda: client.download_file(session, "file", copy))

    def copy_and_flush() -> None:
        with source.open("rb") as original, copy.open("wb") as file:
            file.writelines(iter(lambda: original.read(1 << 20), b""))
            file.flush()
            flush(file.fileno())

    subjects = {
        "a local copy, flushed": partial(timed, copy_and_flush),
        "upload over an empty file": partial(upload, replacing=False),
        "upload over a file as large": partial(upload, replacing=True),
        "download": download,
    }
    return interleaved(subjects, rounds, settle=0.05)


def transfers(rig: Rig, rounds: int) -> None:
    for title, size, count in (("1 KB", 1000, rounds), ("500 MB", 500_000_000, min(rounds, 3))):
        report(f"A file of {title}", _time_transfers(rig, size, count))
        print(f"  the server's peak memory so far: {_read_peak_memory(rig)}")


def webhooks(rig: Rig, rounds: int) -> None:
    client = rig.client
    arrivals: SimpleQueue[float] = SimpleQueue()
    accepting = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            accepting.wait()
            arrivals.put(time.perf_counter())
            self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    # A turn with no model in it, so that a small cost shows.
    run = partial(client.run, client.create_session(rig.workspace).id, "/pwd")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        add = partial(client.add_webhook, f"http://127.0.0.1:{receiver.server_port}", events=["turn.ended"])
        accepting.set()
        samples: dict[str, list[float]] = {"no webhook": [], "one webhook": [], "until it has turn.ended": []}
        for _ in range(rounds):
            samples["no webhook"] += [timed(run) for _ in range(10)]
            webhook = add()
            for _ in range(10):
                start = time.perf_counter()
                samples["one webhook"].append(timed(run))
                samples["until it has turn.ended"].append(arrivals.get() - start)
            client.remove_webhook(webhook.id)
        report("A `/pwd` turn", samples)

        accepting.clear()
        add()
        for _ in range(BACKLOG_TURNS):
            run()
        accepting.set()
        times = [arrivals.get() for _ in range(BACKLOG_TURNS)]
        print(f"  a backlog drains at {BACKLOG_TURNS / (times[-1] - times[0]):,.0f} messages a second")
        receiver.shutdown()


SECTIONS = (transfers, webhooks)
