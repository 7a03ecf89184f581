"""Every kind of error in the protocol of the bundled Codex has a catalogue error of its own choosing."""

import json
import subprocess

from turnkeeper.codex.binary import find_codex
from turnkeeper.journal.codex.faults import classify
from turnkeeper.journal.codex.frames import TurnError

KINDS = {
    "context_full": ["contextWindowExceeded"],
    "token_budget_exceeded": ["sessionBudgetExceeded"],
    "provider_quota_exceeded": [
        "usageLimitExceeded",
        "apiKeySpendLimitExceeded",
        "projectSpendLimitExceeded",
        "organizationSpendLimitExceeded",
    ],
    "provider_rate_limited": ["rateLimitExceeded"],
    "provider_overloaded": ["serverOverloaded", "flexUnavailable", "policyCapacityUnavailable"],
    "provider_error": ["internalServerError", "responseTooManyFailedAttempts"],
    "provider_unauthorized": ["unauthorized"],
    "provider_rejected": ["badRequest", "modelNotFound"],
    "provider_policy_refused": [
        "cyberPolicy",
        "bioPolicy",
        "misalignmentPolicyViolation",
        "inferenceHookDenied",
    ],
    "provider_unreachable": ["httpConnectionFailed", "responseStreamConnectionFailed"],
    "provider_stream_failed": ["responseStreamDisconnected"],
    "too_many_denials": ["tooManyDenials"],
    "session_busy": ["activeTurnNotSteerable"],
    "thread_lost": ["threadRollbackFailed"],
    "sandbox_unavailable": ["sandboxError"],
    "codex_failed": ["other"],
}


def test_each_error_kind_in_the_generated_schema_has_its_catalogue_error(tmp_path):
    command = [find_codex(None), "app-server", "generate-json-schema", "--experimental", "--out", "schema"]
    scratch = {"HOME": str(tmp_path), "CODEX_HOME": str(tmp_path)}
    subprocess.run(command, cwd=tmp_path, env=scratch, check=True, capture_output=True)
    schema = json.loads((tmp_path / "schema" / "v2" / "ErrorNotification.json").read_text())

    found = {}
    for variant in schema["definitions"]["CodexErrorInfo"]["anyOf"]:
        on_wire = {kind: kind for kind in variant.get("enum", ())}
        on_wire |= {kind: {kind: {}} for kind in variant.get("required", ())}
        found |= {kind: classify(TurnError("It failed.", info)).code for kind, info in on_wire.items()}

    assert found == {kind: code for code, kinds in KINDS.items() for kind in kinds}
