"""Recognises a request that comes again with the same `Idempotency-Key`."""

import hashlib
from typing import Any

import msgspec

from turnkeeper.runtime.context import Storage
from turnkeeper.store.idempotency import IdempotencyKey, Repeated


def make_key(scope: str, key: str | None, body: Any) -> IdempotencyKey | None:
    if key is None:
        return None
    return IdempotencyKey(scope, key, hashlib.sha256(msgspec.json.encode(body, order="sorted")).hexdigest())


async def find_earlier_result(rt: Storage, repeat: IdempotencyKey | None) -> Repeated | None:
    """What the same request made before, which stands even if it could not be made now."""
    try:
        if repeat:
            await rt.database.read(repeat.refuse_repeat)
    except Repeated as repeated:
        return repeated
    return None
