"""JSON for records that hold file names. Unlike msgspec's, it carries a name that is not UTF-8."""

import json
from typing import TypeVar

import msgspec

T = TypeVar("T")


def encode(value: object) -> bytes:
    return json.dumps(msgspec.to_builtins(value)).encode()


def decode(data: str | bytes, type: type[T]) -> T:
    return msgspec.convert(json.loads(data), type)
