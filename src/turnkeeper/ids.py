"""Identifiers that sort by the time they were made."""

import secrets
import time


def new_id(prefix: str, at: float | None = None) -> str:
    return f"{prefix}_{int((at or time.time()) * 1e6):013x}{secrets.token_hex(4)}"


def new_trace_id() -> str:
    return secrets.token_hex(16)
