"""A simulated I/O service: the digital output DO1 of one box is wired to the input DI1 of another.

    python examples/lab/service.py --port 8750

With LAB_API_TOKEN set, it asks for that bearer token.
"""

import argparse
import contextlib
import hmac
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

WIRES = {"DI1": "DO1"}
MAX_BODY_BYTES = 4096

Json = dict[str, Any]


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        self.status, self.error = status, {"code": code, "message": message}


class Lab:
    def __init__(self) -> None:
        self._outputs = dict.fromkeys(WIRES.values(), False)
        self._operations = 0
        self._writes: dict[str, Json] = {}
        self._lock = threading.Lock()

    def status(self) -> Json:
        inputs = {name: self._outputs[source] for name, source in WIRES.items()}
        boxes = {"box-a": {"online": True, **self._outputs}, "box-b": {"online": True, **inputs}}
        return {"ok": True, "data": {"boxes": boxes, "operations": self._operations}}

    def io(self, request: Json, key: str | None) -> Json:
        with self._lock:
            match request:
                case {"operation": "di.read", "channel": str(channel)} if channel in WIRES:
                    return self._done(channel, self._outputs[WIRES[channel]])
                case {"operation": "do.write", "channel": str(channel), "value": bool(value)} if (
                    channel in self._outputs
                ):
                    return self._write(channel, value, key)
        expected = "Send do.write with channel DO1 and a boolean value, or di.read with channel DI1."
        raise Refusal(422, "invalid_operation", expected)

    def _write(self, channel: str, value: bool, key: str | None) -> Json:
        if key in self._writes:
            return self._writes[key]
        self._outputs[channel] = value
        answer = {**self._done(channel, value), "read_back": self._outputs[channel]}
        if key:
            self._writes[key] = answer
        return answer

    def _done(self, channel: str, value: bool) -> Json:
        self._operations += 1
        prefixes = {"operation_id": "op", "audit_id": "audit", "evidence_id": "ev"}
        ids = {name: f"{prefix}-{self._operations}" for name, prefix in prefixes.items()}
        return {"ok": True, "data": {"channel": channel, "value": value}, **ids}


class Handler(BaseHTTPRequestHandler):
    lab = Lab()

    def do_GET(self) -> None:
        try:
            status, answer = 200, self._answer()
        except Refusal as refusal:
            status, answer = refusal.status, {"ok": False, "error": refusal.error}
        body = json.dumps({**answer, "trace_id": self.headers["X-Trace-Id"]}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def _answer(self) -> Json:
        body = self._body()
        token, given = os.environ.get("LAB_API_TOKEN"), self.headers.get("Authorization", "")
        if token and not hmac.compare_digest(given.encode(), f"Bearer {token}".encode()):
            raise Refusal(401, "unauthorized", "The bearer token is missing or wrong.")
        match self.command, self.path:
            case "GET", "/v1/m3/status":
                return self.lab.status()
            case "POST", "/v1/m3/io":
                return self.lab.io(body, self.headers["Idempotency-Key"])
        raise Refusal(404, "not_found", "There is no such route.")

    def _body(self) -> Any:
        try:
            length = int(self.headers.get("Content-Length", 0))
            return json.loads(self.rfile.read(min(max(length, 0), MAX_BODY_BYTES)) or b"{}")
        except (ValueError, RecursionError) as error:
            raise Refusal(400, "invalid_json", "The body is not JSON.") from error


def main() -> None:
    parser = argparse.ArgumentParser(description="A simulated I/O service, on loopback.")
    parser.add_argument("--port", type=int, default=8750, help="0 picks a free one")
    with ThreadingHTTPServer(("127.0.0.1", parser.parse_args().port), Handler) as server:
        print(f"LAB_API_URL=http://127.0.0.1:{server.server_port}", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
