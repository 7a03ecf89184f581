from turnkeeper.client import Client


def client_with(rig, token):
    """On the server's own machine, with only the token set."""
    return Client(environ=rig.env | {"TURNKEEPER_TOKEN": token})
