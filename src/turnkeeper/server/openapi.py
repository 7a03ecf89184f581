"""The OpenAPI document: FastAPI's, with the msgspec types put in."""

from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from turnkeeper.api.errors import Problem
from turnkeeper.api.events import Event
from turnkeeper.server.routing import Shape


def openapi_document(app: FastAPI, shapes: list[Shape]) -> dict[str, Any]:
    document = get_openapi(title=app.title, version=app.version, routes=app.routes)
    types = list(
        dict.fromkeys([Problem, Event, *(t for shape in shapes for t in (shape.body, shape.answer) if t)])
    )
    found, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(types, found, strict=True))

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
