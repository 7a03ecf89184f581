"""Identifiers that sort by the time they were made."""

import secrets
import time


def new_id(prefix: str) -> str:
    return f"{prefix}_{time.time_ns() // 1000:013x}{secrets.token_hex(4)}"


def new_trace_id() -> str:
    return secrets.token_hex(16)
