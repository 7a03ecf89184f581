"""A size as a person gives it: a number of bytes, or text such as `512M`."""

import re
from typing import Annotated

from msgspec import Meta

from turnkeeper.api.patterns import matching

_PATTERN = r"^(?=[0.]*[1-9])([0-9]{1,15}(?:\.[0-9]{1,3})?) ?(?:([KMGTkmgt])(?:i?B)?)?\Z"
_SHIFTS = {"": 0, "K": 10, "M": 20, "G": 30, "T": 40}

Size = Annotated[int, Meta(gt=0)] | Annotated[str, matching(_PATTERN, "a size such as 512M or 4G")]


def to_bytes(size: Size) -> int:
    """Return a valid size in bytes. Units are powers of 1,024."""
    match = re.match(_PATTERN, str(size))
    if match is None:
        return int(size)
    return max(int(float(match[1]) * (1 << _SHIFTS[(match[2] or "").upper()])), 1)
