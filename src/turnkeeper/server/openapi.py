"""The OpenAPI document: FastAPI's, with the msgspec types put in."""

from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from turnkeeper.api.errors import Problem
from turnkeeper.api.events import Event
from turnkeeper.api.payloads import PAYLOAD_TYPES
from turnkeeper.server.routing import Shape

_REFERENCE = "#/components/schemas/{name}"


def build_openapi_document(app: FastAPI, shapes: list[Shape]) -> dict[str, Any]:
    document = get_openapi(title=app.title, version=app.version, routes=app.routes)
    types = list(
        dict.fromkeys(
            [
                Problem,
                Event,
                *PAYLOAD_TYPES.values(),
                *(t for shape in shapes for t in (shape.body, shape.answer) if t),
            ]
        )
    )
    found, components = msgspec.json.schema_components(types, ref_template=_REFERENCE)
    schemas = dict(zip(types, found, strict=True))
    components |= _describe_events(components["Event"], schemas)

    def content(type: Any, media_type: str = "application/json") -> dict[str, Any]:
        return {"content": {media_type: {"schema": schemas[type]}}}

    for shape in shapes:
        operation = document["paths"][shape.path][shape.method]
        responses = operation["responses"]
        responses.pop("422", None)
        responses["default"] = {"description": "An error", **content(Problem, "application/problem+json")}
        if shape.answer:
            responses[str(shape.status)] |= content(shape.answer)
        if shape.body:
            operation["requestBody"] = content(shape.body)
        if shape.path != "/healthz":
            operation["security"] = [{"token": []}]
    document["components"] = {
        "schemas": components,
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    }
    return document


def _describe_events(envelope: dict[str, Any], schemas: dict[Any, Any]) -> dict[str, Any]:
    """Build the components that make `Event` a union, tagged by `type`."""

    def refer(name: str) -> dict[str, str]:
        return {"$ref": _REFERENCE.format(name=name)}

    def branch(**properties: Any) -> dict[str, Any]:
        return {"allOf": [refer("EventEnvelope"), {"type": "object", "properties": properties}]}

    names = {tag: f"{payload.__name__}Event" for tag, payload in PAYLOAD_TYPES.items()}
    branches = {
        names[tag]: branch(type={"type": "string", "const": tag}, data=schemas[payload])
        for tag, payload in PAYLOAD_TYPES.items()
    }
    branches["UnknownEvent"] = branch(type={"type": "string", "not": {"enum": list(names)}})
    agent = {"type": "string", "description": "The sub-agent that the event is about, if any"}
    envelope["properties"]["data"]["properties"] = {"agent": {"anyOf": [agent, {"type": "null"}]}}
    mapping = {tag: refer(name)["$ref"] for tag, name in names.items()}
    return {
        **branches,
        "EventEnvelope": envelope | {"title": "EventEnvelope"},
        "Event": {
            "oneOf": list(map(refer, branches)),
            "discriminator": {"propertyName": "type", "mapping": mapping},
        },
    }
