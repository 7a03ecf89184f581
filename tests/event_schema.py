"""Checks events against the OpenAPI document, as a program in another language would."""

import msgspec
from jsonschema import Draft202012Validator
from support import http

from turnkeeper.api.payloads import PAYLOAD_TYPES


def event_validator(rig):
    components = http(rig).get("/openapi.json").json()["components"]
    return Draft202012Validator({"$ref": "#/components/schemas/Event", "components": components})


def assert_typed(rig, events):
    """Assert that each event is in the union under its own type, and that its class has all its fields."""
    validator = event_validator(rig)
    assert events
    for event in events:
        validator.validate(msgspec.to_builtins(event))
        assert type(event.payload) is PAYLOAD_TYPES[event.type], event
        assert event.data.keys() - {"agent"} <= set(event.payload.__struct_fields__), event
