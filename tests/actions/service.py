"""A service on loopback that answers as a test says, and the declarations that reach it."""

import contextlib
import json
import threading
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import history

TOKEN = "shop-credential-5f2c91"

SHOP = """
base_url_env = "SHOP_URL"
credentials.Authorization = { env = "SHOP_TOKEN", prefix = "Bearer " }
then = [", then"]
forbidden = ['raw sql']

[answer]
success = { ok = true }
result = "data"
code = "error.code"
message = "error.message"
warning = "warning"
evidence = { audit_id = "audit.id", read_back = "read_back" }

[actions.stock]
description = "Set an item's stock."
changes = true
method = "PUT"
route = "/items/{item}"
query = { note = "{note}" }
headers = { X-Reason = "{reason}" }
body = { count = "{count}", label = "item {item}", note = "{note}" }
patterns = ["stock {count} of {item}"]
topics = ['\\bstock\\b']
parameters.item = { type = "string" }
parameters.count = { type = "integer", minimum = 0 }
parameters.note = { type = "string", optional = true }
parameters.reason = { type = "string", optional = true }

[actions.count]
description = "Count the items."
changes = false
method = "GET"
route = "/count"
patterns = ["count the items"]

[actions.ring]
description = "Ring the bell."
changes = true
approval = false
method = "POST"
route = "/bell"
patterns = ["ring the bell"]
"""


def declare(data_folder, text=SHOP, name="shop"):
    path = data_folder / "actions" / f"{name}.toml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def records(client, session):
    return [event.data for event in history(client, session, "action.completed")]


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    body: object


def answer(body=None, status=200, gate=None, headers=None, missing_bytes=0):
    """With a `gate`, the request has arrived and the answer waits."""

    def step(handler):
        if gate:
            gate.hold()
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        handler.send_response(status)
        for name, value in {"Content-Length": len(content) + missing_bytes, **(headers or {})}.items():
            handler.send_header(name, str(value))
        handler.end_headers()
        handler.wfile.write(content)

    return step


def ok(data=0, gate=None, **fields):
    return answer({"ok": True, "data": data, **fields}, gate=gate)


def refusal(code, status=409, **options):
    return answer({"ok": False, "error": {"code": code, "message": "It cannot be done."}}, status, **options)


def hang_up(handler):
    pass


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.seen.append(Seen(self.command, self.path, headers, json.loads(body or b"null")))
        with contextlib.suppress(ConnectionError):
            (self.server.steps.popleft() if self.server.steps else ok())(self)

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


class Service(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()

    def reset(self):
        self.seen, self.steps = [], deque()

    def script(self, *steps):
        self.steps.extend(steps)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
