"""Checks a session's frames against the official ACP package."""

import json

from acp import schema

_PARAMS = {
    "initialize": schema.InitializeRequest,
    "session/new": schema.NewSessionRequest,
    "session/load": schema.LoadSessionRequest,
    "session/resume": schema.ResumeSessionRequest,
    "session/set_mode": schema.SetSessionModeRequest,
    "session/prompt": schema.PromptRequest,
    "session/cancel": schema.CancelNotification,
}


def read_frames(client, session, kind):
    lines = map(json.loads, client.frames(session).splitlines())
    return [line["frame"] for line in lines if line["kind"] == kind and line.get("frame")]


def check_sent(frames):
    for frame in frames:
        assert frame["jsonrpc"] == "2.0"
        if "result" in frame:
            schema.RequestPermissionResponse.model_validate(frame["result"])
        # The protocol leaves names that begin so to extensions.
        elif not frame.get("method", "_").startswith("_"):
            _PARAMS[frame["method"]].model_validate(frame["params"])


def join_message_chunks(frames):
    """Return all that the main agent said, as the official types read it."""
    notifications = (frame["params"] for frame in frames if frame.get("method") == "session/update")
    chunks = (
        params for params in notifications if params["update"]["sessionUpdate"] == "agent_message_chunk"
    )
    return "".join(schema.SessionNotification.model_validate(chunk).update.content.text for chunk in chunks)
