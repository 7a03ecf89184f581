import json

from turnkeeper.client import Client


def client_with(rig, token):
    return Client(json.loads((rig.data / "server.json").read_text())["url"], token, environ={})
