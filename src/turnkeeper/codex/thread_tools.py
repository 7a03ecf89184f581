"""Changes the tools of a thread that exists already.

Codex takes `dynamicTools` only in `thread/start`. It keeps them in the first line of the rollout, and
a resume or a fork reads them from there.
"""

import os
import shutil
from pathlib import Path
from typing import Any

import msgspec

from turnkeeper.codex.rollout_files import find_rollouts
from turnkeeper.files import sync


def set_thread_tools(rollouts: Path, thread_id: str, tools: list[dict[str, Any]]) -> None:
    """No Codex may have the thread open. An ancestor's rollout is left alone: its fork holds an offset."""
    for path in find_rollouts(rollouts, thread_id):
        with path.open("rb") as old:
            try:
                head = msgspec.json.decode(old.readline(), type=dict[str, Any])
            except msgspec.DecodeError:
                # Codex will say what is wrong with it.
                continue
            meta = head.get("payload")
            if not isinstance(meta, dict) or (meta.get("dynamic_tools") or []) == tools:
                continue
            meta["dynamic_tools"] = tools
            draft = path.with_name(f".{path.stem}.draft")
            with draft.open("wb") as new:
                new.write(msgspec.json.encode(head) + b"\n")
                shutil.copyfileobj(old, new)
        sync(draft)
        os.replace(draft, path)
