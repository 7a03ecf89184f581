"""The OpenAPI document: FastAPI's, with the msgspec types put in."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from turnkeeper.api.errors import Problem
from turnkeeper.api.events import Event
from turnkeeper.api.payloads import PAYLOAD_TYPES
from turnkeeper.api.webhooks import SessionMessage, TaskMessage
from turnkeeper.server.routing import JSON, Shape

_REFERENCE = "#/components/schemas/{name}"
_MESSAGES = {"session": SessionMessage, "task": TaskMessage}


def build_openapi_document(app: FastAPI, shapes: list[Shape]) -> dict[str, Any]:
    document = get_openapi(title=app.title, version=app.version, routes=app.routes)
    types = list(
        dict.fromkeys(
            [
                Problem,
                Event,
                *_MESSAGES.values(),
                *PAYLOAD_TYPES.values(),
                *(t for shape in shapes for t in (shape.body, *shape.answers.values()) if t),
            ]
        )
    )
    found, components = msgspec.json.schema_components(types, ref_template=_REFERENCE)
    schemas = dict(zip(types, found, strict=True))
    components |= _describe_events(components["Event"], schemas)

    schemas[bytes] = {"type": "string", "format": "binary"}
    _describe_defaults([schemas[shape.body] for shape in shapes if shape.body], components)

    def content(types: Mapping[str, Any]) -> dict[str, Any]:
        return {"content": {media_type: {"schema": schemas[type]} for media_type, type in types.items()}}

    for shape in shapes:
        operation = document["paths"][shape.path][shape.method]
        responses = operation["responses"]
        responses.pop("422", None)
        responses["default"] = {"description": "An error", **content({"application/problem+json": Problem})}
        if shape.answers:
            responses[str(shape.status)] |= content(shape.answers)
        if shape.body:
            operation["requestBody"] = content({shape.body_media_type: shape.body})
        if shape.path != "/healthz":
            operation["security"] = [{"token": []}]
    taken = {"2XX": {"description": "The message was taken"}}
    document["webhooks"] = {
        name: {"post": {"requestBody": content({JSON: message}), "responses": taken}}
        for name, message in _MESSAGES.items()
    }
    document["components"] = {
        "schemas": components,
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    }
    _open_free_objects([*found, *components.values()])
    return document


def _walk(schemas: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Yield these schemas, and all that are written inside them."""
    for schema in schemas:
        if isinstance(schema, dict):
            yield schema
            yield from _walk(schema.get("properties", {}).values())
            yield from _walk([schema.get("items"), schema.get("additionalProperties")])
            for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
                yield from _walk(schema.get(keyword, ()))


def _describe_defaults(bodies: list[dict[str, Any]], components: dict[str, Any]) -> None:
    """Move the defaults of request bodies into their descriptions.

    Generators such as openapi-typescript take a field with a `default` for one that is always there.
    """
    unvisited = dict(components)
    while bodies:
        for schema in _walk([bodies.pop()]):
            if referred := unvisited.pop(schema.get("$ref", "").rpartition("/")[2], None):
                bodies.append(referred)
            if (default := schema.pop("default", None)) not in (None, [], (), {}):
                sentences = (schema.get("description"), f"Default: {msgspec.json.encode(default).decode()}")
                schema["description"] = ". ".join(filter(None, sentences))


def _open_free_objects(schemas: list[dict[str, Any]]) -> None:
    """Say outright that a free-form object takes any field. Generators read silence as "takes none"."""
    for schema in _walk(schemas):
        if schema.get("type") == "object" and "properties" not in schema:
            schema.setdefault("additionalProperties", True)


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
    envelope["properties"]["data"]["additionalProperties"] = True
    mapping = {tag: refer(name)["$ref"] for tag, name in names.items()}
    return {
        **branches,
        "EventEnvelope": envelope | {"title": "EventEnvelope"},
        "Event": {
            "oneOf": list(map(refer, branches)),
            "discriminator": {"propertyName": "type", "mapping": mapping},
        },
    }
