"""The JSON-RPC envelope, in which Codex and ACP agents alike send their frames."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

RequestId = int | str

METHOD_NOT_FOUND = -32601


class RpcError(Struct):
    code: int = 0
    message: str = ""
    data: Any = None


class Frame(Struct, gc=False):
    id: RequestId | None = None
    method: str | None = None
    params: Raw = Raw(b"{}")
    result: Raw = Raw(b"null")
    error: RpcError | None = None


decode_frame = msgspec.json.Decoder(Frame).decode


def build_refusal(request_id: RequestId, method: str) -> dict[str, Any]:
    """Return the answer to a request that we do not handle."""
    error = {"code": METHOD_NOT_FOUND, "message": f"Turnkeeper does not handle {method}"}
    return {"id": request_id, "error": error}
