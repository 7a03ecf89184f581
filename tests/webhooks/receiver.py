"""A webhook's receiver on loopback, which checks signatures with the official library."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook
from support import eventually


@dataclass
class Delivery:
    headers: dict
    body: bytes
    # None while it is held.
    status: int | None = None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        delivery = Delivery(headers, self.rfile.read(int(headers["content-length"])))
        self.server.deliveries.append(delivery)
        delivery.status = self.server.answer(delivery)
        self.send_response(delivery.status)
        self.send_header("Content-Length", "0")
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """`answer` gives each delivery's status, and can be replaced at any time."""

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.deliveries = []
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        self.webhook = None

    def handle_error(self, *_):
        """A sender that was killed has hung up."""

    def list_taken(self):
        verify = Webhook(self.webhook.secret).verify
        return [verify(each.body, each.headers) for each in list(self.deliveries) if each.status == 200]

    def wait_for(self, type, count=1):
        """All that it has taken, once that includes so many of this type."""
        eventually(lambda: sum(message["type"] == type for message in self.list_taken()) >= count)
        return self.list_taken()


@contextmanager
def receiving(client, *events, answer=lambda _: 200, login="", tls=None):
    with Receiver(answer) as receiver:
        if tls:
            receiver.socket = tls.wrap_socket(receiver.socket, server_side=True)
            receiver.url = receiver.url.replace("http", "https")
        threading.Thread(target=receiver.serve_forever, args=(0.01,), daemon=True).start()
        receiver.webhook = client.add_webhook(
            receiver.url.replace("//", f"//{login}"), events=events or ["*"]
        )
        try:
            yield receiver
        finally:
            client.remove_webhook(receiver.webhook.id)
            receiver.shutdown()
