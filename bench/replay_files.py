"""CPU time and memory of `turnkeeper replay FILE`, beside a bare `json.loads` pass over the same file.

Run it as `python bench/replay_files.py [FRAMES]`. The frames are made up: turns of 1,000, nearly all
of them deltas, each with a time of its own.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from turnkeeper.protocol.decisions import TurnEnded
from turnkeeper.protocol.records import decided, received
from turnkeeper.replay.journal_lines import encode_records

THREAD = "0199a000-0000-7000-8000-000000000001"
PER_TURN = 1000
ROUNDS = 3
BASELINE = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"


def turn(number: int) -> Iterator[tuple[str, dict[str, object]]]:
    turn_id, item_id, deltas = f"{THREAD[:24]}{number:012}", f"msg_{number:050}", PER_TURN - 4
    scope = {"threadId": THREAD, "turnId": turn_id}
    prompt = {"type": "userMessage", "id": turn_id, "content": [{"type": "text", "text": "go"}]}
    answer = {"type": "agentMessage", "id": item_id, "text": " word" * deltas}
    yield "turn/started", {**scope, "turn": {"id": turn_id}}
    yield "item/completed", {**scope, "item": prompt}
    yield from [("item/agentMessage/delta", {**scope, "itemId": item_id, "delta": " word"})] * deltas
    yield "item/completed", {**scope, "item": answer}
    yield "turn/completed", {**scope, "turn": {"id": turn_id, "status": "completed"}}


def write_sources(folder: Path, frames: int) -> list[Path]:
    paths = [folder / name for name in ("bare", "wrapped", "exported")]
    milliseconds, record = 1_800_000_000_000, 1
    with paths[0].open("wb") as bare, paths[1].open("wb") as wrapped, paths[2].open("wb") as exported:
        for number in range(frames // PER_TURN):
            for method, params in turn(number):
                milliseconds += 13
                frame = msgspec.json.encode({"method": method, "params": params, "emittedAtMs": milliseconds})
                bare.write(frame + b"\n")
                wrapped.write(b'{"dir":"in","msg":%b}\n' % frame)
                records = [received(frame)]
                if method == "turn/completed":
                    records.append(decided(TurnEnded(str(params["turnId"]), "completed")))
                lines = encode_records("ses_bench", record, milliseconds / 1000, records)
                exported.writelines(line + b"\n" for line in lines)
                record += len(records)
    return paths


def cost(*arguments: str | Path) -> tuple[float, float]:
    """Seconds of CPU, and the peak of memory in MB."""
    process = subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for path in write_sources(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 1_000_000):
            replay = ("-m", "turnkeeper", "replay", path)
            commands = {
                "json.loads": ("-c", BASELINE, path),
                "transcript": replay,
                "--json": (*replay, "--json"),
            }
            rounds = [{name: cost(*command) for name, command in commands.items()} for _ in range(ROUNDS)]
            best = {name: min(costs[name] for costs in rounds) for name in commands}
            for name, (seconds, megabytes) in best.items():
                ratio = seconds / best["json.loads"][0]
                print(f"{path.name:<9} {name:<11} {seconds:6.2f} s  {ratio:4.1f}x  {megabytes:4.0f} MB")


if __name__ == "__main__":
    main()
