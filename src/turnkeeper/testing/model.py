"""A model on loopback that answers from a script, in OpenAI's, Anthropic's and Gemini's APIs."""

import contextlib
import json
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from typing import Any, Self

import msgspec

from turnkeeper.testing.other_apis import SIDE_ANSWER, OtherRequest, read_other_request
from turnkeeper.testing.steps import HttpFault, Json, ModelRequest, Step, say

# On every answer, so that an evaluation never takes this for a real provider.
SCRIPTED_HEADER = "X-Turnkeeper-Scripted"


class ScriptedModel:
    """Answers each request with the next scripted step, or with `fallback` when none is left."""

    def __init__(self, fallback: Step | None = None, port: int = 0) -> None:
        self.fallback = fallback or say("ok")
        self.requests: list[ModelRequest] = []
        self._scripts: dict[str, deque[Step]] = {}
        self._lock = threading.Lock()
        self._server = _Server(self, port)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self._server.server_port}/v1"

    def script(self, *steps: Step, when: str = "") -> None:
        """Queue steps. With `when`, they answer only requests whose prompt contains that text."""
        with self._lock:
            self._scripts.setdefault(when, deque()).extend(steps)

    def next_step(self, request: ModelRequest) -> Step:
        prompt = request.prompt
        with self._lock:
            self.requests.append(request)
            matching = [when for when, steps in self._scripts.items() if steps and when in prompt]
            return self._scripts[max(matching, key=len)].popleft() if matching else self.fallback

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, model: ScriptedModel, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.model = model


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        # An error from /v1/models makes Codex wait five seconds in every turn.
        self._answer(200, {"models": [], "data": []})

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        if other := read_other_request(self.path, body, headers):
            with contextlib.suppress(ConnectionError):
                self._answer_other(other)
            return
        request = ModelRequest(body, headers)
        try:
            events = self.server.model.next_step(request)(request)
        except HttpFault as fault:
            self._answer(fault.status, {"error": fault.error})
            return
        # Codex hangs up on a response when it is interrupted, steered or killed.
        with contextlib.suppress(ConnectionError):
            self._begin(200, "text/event-stream")
            for event in chain([{"type": "response.created", "response": {"id": "resp"}}], events):
                self.wfile.write(b"data: %b\n\n" % msgspec.json.encode(event))

    def _answer_other(self, request: OtherRequest) -> None:
        if request.only_counts:
            self._answer(200, {"input_tokens": 100, "totalTokens": 100})
            return
        step = SIDE_ANSWER if request.is_side_request else self.server.model.next_step(request)
        try:
            events = request.translate(step(request))
        except HttpFault as fault:
            self._answer(fault.status, request.translate_error(fault.status, fault.error))
            return
        if not request.streams:
            self._answer(200, request.gather(list(events)))
            return
        self._begin(200, "text/event-stream")
        for event in events:
            self.wfile.write(request.encode_event(event))

    def _begin(self, status: int, content_type: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header(SCRIPTED_HEADER, "true")
        self.end_headers()

    def _answer(self, status: int, body: Json) -> None:
        self._begin(status, "application/json")
        self.wfile.write(msgspec.json.encode(body))

    def log_message(self, format: str, *args: Any) -> None:
        pass
