"""GitHub's own OpenAPI description, as the judge of what its stand-in is asked and answers."""

import json
import re
from functools import cache

from openapi_schema_validator import OAS30Validator

_BLANKS = {"integer": 0, "number": 0, "boolean": False, "array": [], "string": ""}
_FORMATS = {"date-time": "2027-01-01T00:00:00Z", "uri": "http://127.0.0.1/"}


def _allow_null(schema):
    """GitHub leaves null out of the `enum` of a field that it calls nullable."""
    return (
        {**schema, "enum": [*schema["enum"], None]} if schema.get("nullable") and "enum" in schema else schema
    )


class Description:
    def __init__(self, file):
        self._document = json.loads(file.read_bytes(), object_hook=_allow_null)
        self._validator = OAS30Validator(self._document)

    def find_operation(self, method, template):
        return self._document["paths"][template][method.lower()]

    def check_request(self, operation, query, body):
        """Raise unless each parameter and field is one of the operation's, with a value that it allows."""
        parameters = map(self._resolve, operation["parameters"])
        schemas = {each["name"]: each["schema"] for each in parameters if each["in"] == "query"}
        for name, text in query.items():
            self._validate(int(text) if schemas[name]["type"] == "integer" else text, schemas[name])
        if body is not None or "requestBody" in operation:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            self._validate(body, {**schema, "additionalProperties": False})

    def complete_answer(self, operation, status, given):
        """Add the required fields that `given` lacks. Raise unless the operation may answer so."""
        response = self._resolve(operation["responses"][str(status)])
        if "content" not in response:
            return given
        schema = response["content"]["application/json"]["schema"]
        answer = self._fill(schema, given)
        self._validate(answer, schema)
        return answer

    def _validate(self, value, schema):
        self._validator.evolve(schema=schema).validate(value)

    def _resolve(self, node):
        if "$ref" not in node:
            return node
        _, _, section, name = node["$ref"].split("/")
        return self._document["components"][section][name]

    def _fill(self, schema, given=...):
        schema = self._resolve(schema)
        if given is ... and schema.get("nullable"):
            return None
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return self._fill(self._choose(choices, given), given)
        if isinstance(given, list):
            return [self._fill(schema["items"], item) for item in given]
        if "properties" in schema and given is not None:
            fields = {**dict.fromkeys(schema.get("required", ()), ...), **({} if given is ... else given)}
            # A KeyError here is a field that GitHub does not have.
            return {name: self._fill(schema["properties"][name], value) for name, value in fields.items()}
        if given is not ...:
            return given
        blank = _FORMATS.get(schema.get("format"), _BLANKS.get(schema.get("type"), {}))
        return schema.get("enum", [blank])[0]

    def _choose(self, choices, given):
        names = set(given) if isinstance(given, dict) else set()
        return next(each for each in choices if names <= set(self._resolve(each).get("properties", ())))


@cache
def compile_template(template):
    return re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template))
