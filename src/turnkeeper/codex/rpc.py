"""The client's side of Codex's JSON-RPC: requests, replies and the handshake. It does no I/O."""

import secrets
from typing import Any

from turnkeeper import __version__
from turnkeeper.journal.jsonrpc import Frame
from turnkeeper.process.pipes import encode_frame

# The handshake: we send `INITIALIZE`, Codex replies with its `userAgent`, and we send `INITIALIZED`.
INITIALIZE_ID = "initialize"
INITIALIZE = encode_frame(
    {
        "id": INITIALIZE_ID,
        "method": "initialize",
        "params": {
            "clientInfo": {"name": "turnkeeper", "version": __version__},
            "capabilities": {"experimentalApi": True},
        },
    }
)
INITIALIZED = {"method": "initialized"}


def build_request(method: str, params: dict[str, Any]) -> dict[str, Any]:
    # The id is random, so that a reply to a dead server's request is never taken for one to ours.
    return {"id": secrets.token_hex(6), "method": method, "params": params}


def get_reply_id(frame: Frame) -> str | None:
    """Return the id of our request that a frame answers. Codex's own requests have ids too."""
    return frame.id if frame.method is None and isinstance(frame.id, str) else None
