"""Reads evidence that `doctor --json` saved. The file's own findings are not believed."""

from collections import Counter
from typing import BinaryIO

import msgspec

from turnkeeper.api.admin import CHECKS, Diagnosis
from turnkeeper.api.errors import UNREADABLE, TurnkeeperError
from turnkeeper.doctor.findings import add_findings

MAX_BYTES = 2 << 20


def read_evidence(file: BinaryIO) -> Diagnosis:
    def invalid(reason: object) -> TurnkeeperError:
        return TurnkeeperError.of("evidence_invalid", f"{file.name}: {reason}")

    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise invalid(f"The file is larger than {MAX_BYTES >> 20} MiB.")
    try:
        saved = msgspec.json.decode(data.decode("utf-8-sig"), type=Diagnosis)
    except UNREADABLE as error:
        raise invalid(error) from error
    for check, count in Counter(seen.check for seen in saved.evidence).items():
        if count > 1:
            raise invalid(f"The check {check} is there {count} times.")
    for seen in saved.evidence:
        if seen.exit_code is None and seen.fault is None:
            raise invalid(f"The check {seen.check} has neither an exit code nor a fault.")
    return add_findings(saved, CHECKS)
