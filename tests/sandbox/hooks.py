import json
import subprocess

from turnkeeper.codex.binary import find_codex


def trust_hook(rig, command):
    """Give the user a hook that runs before each tool, and trust it as Codex would."""
    hook = {"type": "command", "command": command}
    (rig.codex_home / "hooks.json").write_text(json.dumps({"hooks": {"PreToolUse": [{"hooks": [hook]}]}}))
    requests = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [str(rig.workspace)]}},
    ]
    with subprocess.Popen([find_codex(None), "app-server"], stdin=-1, stdout=-1, env=rig.env) as codex:
        codex.stdin.write(b"".join(json.dumps(request).encode() + b"\n" for request in requests))
        codex.stdin.flush()
        listed = next(frame for frame in map(json.loads, codex.stdout) if frame.get("id") == 2)
    (found,) = listed["result"]["data"][0]["hooks"]
    rig.configure_codex(hooks={"state": {found["key"]: {"trusted_hash": found["currentHash"]}}})
