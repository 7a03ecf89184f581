"""Every error that Turnkeeper can give. docs/reference/errors.md is generated from this table."""

from typing import Literal, NamedTuple

Layer = Literal["request", "session", "runner", "provider", "action", "security", "store"]


class Entry(NamedTuple):
    layer: Layer
    status: int
    title: str
    hint: str
    retryable: bool = False
    exit_code: int = 1


def _bad_input(layer: Layer, status: int, title: str, hint: str) -> Entry:
    return Entry(layer, status, title, hint, exit_code=2)


def _transient(layer: Layer, status: int, title: str, hint: str) -> Entry:
    return Entry(layer, status, title, hint, retryable=True)


_NEW_THREAD = "Send the next turn with `--new-thread` (`new_thread: true`) to go on from a digest."

CATALOGUE: dict[str, Entry] = {
    "invalid_request": _bad_input(
        "request", 400, "The request is not valid", "Correct what `detail` names and send it again."
    ),
    "not_found": _bad_input("request", 404, "No such route", "See /openapi.json for the routes."),
    "method_not_allowed": _bad_input(
        "request", 405, "The route does not take this method", "See /openapi.json for the routes."
    ),
    "body_too_large": _bad_input(
        "request", 413, "The request body is too large", "Put large material in the workspace instead."
    ),
    "prompt_empty": _bad_input("request", 400, "The prompt is empty", "Say what the agent should do."),
    "prompt_too_long": _bad_input(
        "request", 413, "The prompt is too long", "Save the text in the workspace and name the file."
    ),
    "idempotency_conflict": _bad_input(
        "request", 422, "The idempotency key was used for another request", "Use a new key for a new request."
    ),
    "workspace_invalid": _bad_input(
        "request", 400, "The workspace cannot be used", "Name an existing folder that you can write to."
    ),
    "repository_invalid": _bad_input(
        "request",
        400,
        "The repository cannot be used",
        "Give a git URL, and a branch, tag or whole commit id.",
    ),
    "repository_required": _bad_input(
        "request",
        400,
        "A cluster's session needs a repository",
        "Name one with --repository URL (`repository`), or use --empty.",
    ),
    "repository_unreachable": _transient(
        "session",
        502,
        "The repository cannot be fetched",
        "Check the URL, and the credentials in the data folder's git/.",
    ),
    "save_failed": Entry(
        "session",
        500,
        "The session's files were not saved",
        "The files are still on the session's worker; the next turn saves them again.",
    ),
    "worker_lost": Entry(
        "runner",
        502,
        "The turn's worker was lost",
        "The turn's edits are gone, and what else it did is unknown. The next turn goes on without it.",
    ),
    "workspace_mismatch": _bad_input(
        "request", 409, "The session works in another folder", "Leave out -C, or pick another session name."
    ),
    "settings_invalid": _bad_input(
        "request", 400, "A Turnkeeper setting is not valid", "Correct the setting that `detail` names."
    ),
    "evidence_invalid": _bad_input(
        "request", 400, "The saved evidence is not valid", "Save it again with `turnkeeper doctor --json`."
    ),
    "format_unknown": _bad_input(
        "request",
        400,
        "The file is in no known format",
        "Give a Codex rollout, `codex exec --json` output, an app-server transcript or Turnkeeper's "
        "frames, as JSON Lines in UTF-8.",
    ),
    "thread_not_found": _bad_input(
        "request", 404, "No such Codex thread", "Name its rollout file, or set CODEX_HOME to where it is."
    ),
    "scenario_invalid": _bad_input(
        "request", 400, "The scenario cannot be used", "Correct what `detail` names; see docs/scenarios.md."
    ),
    "output_taken": _bad_input(
        "request", 409, "The output folder cannot be used", "Name another folder, or add --overwrite."
    ),
    "report_invalid": _bad_input(
        "request", 400, "The report cannot be read", "Name a folder that `turnkeeper eval run` wrote."
    ),
    "runs_not_comparable": _bad_input(
        "request", 409, "The runs cannot be compared", "Change one thing at a time, or name each with --vary."
    ),
    "extra_missing": _bad_input(
        "request", 501, "An optional part is not installed", "Install the extra that `detail` names."
    ),
    "server_unreachable": _transient(
        "request", 503, "The server cannot be reached", "Start it with `turnkeeper serve`."
    ),
    "server_running": _bad_input(
        "request", 409, "A server is running already", "Use it, or end it with `turnkeeper stop`."
    ),
    "server_failed": Entry("request", 503, "The server failed", "Read server.log in the data folder."),
    "server_stopped": Entry("request", 503, "The server was stopped", "Any other command starts it again."),
    "system_error": Entry("request", 500, "The system refused", "Check the file or folder, and the disk."),
    "internal_error": Entry(
        "request", 500, "Turnkeeper failed", "The server's log has the cause; please report it."
    ),
    "unauthorized": _bad_input(
        "security",
        401,
        "The token is missing or wrong",
        "Send `Authorization: Bearer TOKEN`; the token is in server.json in the data folder.",
    ),
    "forbidden": _bad_input("security", 403, "The token may not do this", "Ask an admin."),
    "quota_exceeded": Entry(
        "security",
        429,
        "The token's limit is reached",
        "Close a session, or ask an admin to raise the limit.",
    ),
    "token_exists": _bad_input(
        "security", 409, "The name is taken", "Pick another, or revoke that token first."
    ),
    "token_not_found": _bad_input("security", 404, "No such token", "`turnkeeper token ls` lists them."),
    "action_not_granted": _bad_input(
        "security", 403, "The session has no such action", "Grant it with `--actions` (`actions`)."
    ),
    "security_blocked": _bad_input(
        "security", 403, "The message asks for something forbidden", "Use the declared actions instead."
    ),
    "outside_workspace": _bad_input(
        "security", 403, "The path is outside the workspace", "Name a path inside the workspace."
    ),
    "file_not_found": _bad_input("session", 404, "No such file", "List the folder that should have it."),
    "not_a_file": _bad_input("request", 400, "The path is not that of a file", "Name a regular file."),
    "file_unreadable": Entry("session", 409, "A file could not be read", "Remove the cause and try again."),
    "session_not_found": _bad_input("session", 404, "No such session", "`turnkeeper ls` lists the sessions."),
    "session_exists": _bad_input(
        "session", 409, "The name is taken", "Pick another name, or remove that session first."
    ),
    "task_not_found": _bad_input("session", 404, "No such task", "`turnkeeper task ls` lists the tasks."),
    "task_exists": _bad_input(
        "session", 409, "The task's name is taken", "Pick another name, or remove that task or branch first."
    ),
    "forge_unknown": _bad_input(
        "request",
        400,
        "The repository is on no known forge",
        "Add a `[forges.NAME]` table to config.toml, and run `turnkeeper restart`.",
    ),
    "forge_unauthorized": Entry(
        "security",
        424,
        "The forge's token is missing or was refused",
        "Give the server a token that may write to the repository, and restart it.",
    ),
    "forge_unreachable": _transient(
        "session", 502, "The forge cannot be reached", "Check its `url` in config.toml, and that it is up."
    ),
    "forge_rate_limited": _transient(
        "session", 429, "The forge's rate limit is reached", "Wait, or raise `poll_interval`."
    ),
    "forge_refused": Entry(
        "session", 424, "The forge refused", "Correct what `detail` names, and try again."
    ),
    "push_refused": Entry(
        "session",
        409,
        "The task's branch was not pushed",
        "The work is on its local branch. Remove the cause, and run `turnkeeper task pr`.",
    ),
    "push_held": Entry(
        "security",
        409,
        "A change to CI definitions waits for a person",
        "Read the change, and push it with `turnkeeper task pr --allow-ci`.",
    ),
    "task_busy": _transient("session", 409, "The task has not ended", "Wait for it, or cancel it."),
    "trigger_not_found": _bad_input("session", 404, "No such trigger", "`turnkeeper trigger ls` lists them."),
    "trigger_exists": _bad_input(
        "session", 409, "The trigger's name is taken", "Pick another name, or remove that trigger first."
    ),
    "session_busy": _transient("session", 409, "The session is busy", "Wait for it, or interrupt it."),
    "session_not_replayable": _bad_input(
        "session", 409, "The session cannot be made into a test", "Use one whose first turn completed."
    ),
    "session_closed": _bad_input("session", 409, "The session is closed", "Fork it, or start a new one."),
    "session_expired": _bad_input("session", 410, "The session has expired", "Fork it, or start a new one."),
    "queue_full": _transient("session", 429, "Too many turns are queued", "Wait for some to end."),
    "turn_not_found": _bad_input("session", 404, "No such turn", "`turnkeeper show` lists the turns."),
    "turn_not_queued": _bad_input(
        "session", 409, "The turn is not queued", "Interrupt the turn if it is running."
    ),
    "no_running_turn": _bad_input("session", 409, "No turn is running", "Send a new turn instead."),
    "approval_not_found": _bad_input(
        "session", 404, "No such approval is pending", "`turnkeeper show` lists what is pending."
    ),
    "turn_interrupted": Entry("session", 409, "The turn was interrupted", "Send another turn to go on."),
    "turn_cancelled": Entry(
        "session", 409, "The turn was cancelled", "The turn never ran; send it again if needed."
    ),
    "idle_timeout": Entry(
        "session",
        504,
        "Nothing happened for too long",
        "Check what the turn did, then go on; raise `idle_timeout` for slow work.",
    ),
    "hard_timeout": Entry(
        "session",
        504,
        "The turn took too long",
        "Check what the turn did, then go on or raise `hard_timeout`.",
    ),
    "token_budget_exceeded": Entry(
        "session", 429, "The token budget is spent", "Raise `token_budget` to go on."
    ),
    "resource_limit": Entry(
        "session",
        429,
        "The session's commands used too much memory, disk or processes",
        "Have them use less, or raise the limit with `--max-memory`, `--max-disk` or `--max-processes`.",
    ),
    "command_timeout": Entry(
        "session", 504, "The command ran out of time", "Raise `--timeout`.", exit_code=124
    ),
    "output_invalid": Entry(
        "session",
        502,
        "The reply does not fit `output_schema`",
        "The text is in `partial`. Ask again, or use a model with structured output.",
    ),
    "git_failed": Entry("session", 500, "Git failed", "Run `turnkeeper doctor` in the workspace."),
    "no_checkpoints": Entry(
        "session", 409, "There is no checkpoint", "Checkpoints need a workspace in a git repository."
    ),
    "nothing_to_undo": Entry(
        "session", 409, "There is nothing to undo", "Name an earlier turn with `--turn`."
    ),
    "changes_conflict": Entry(
        "session",
        409,
        "The changes conflict with other edits",
        "No file was changed. Take back the other edits, or merge by hand from `turnkeeper diff`.",
    ),
    "files_unwritable": Entry(
        "session",
        500,
        "A file could not be written",
        "Remove the cause and repeat the command, which is safe.",
    ),
    "no_worktree": _bad_input(
        "session", 409, "The session has no worktree", "Start a session with `--worktree`."
    ),
    "setup_failed": Entry(
        "session", 424, "The set-up command failed", "No session was made. Correct the command."
    ),
    "work_unsaved": Entry(
        "session",
        409,
        "The session has work that is saved nowhere else",
        "Keep it with `turnkeeper apply`, or move it to the trash with `turnkeeper rm --force`.",
    ),
    "webhook_not_found": _bad_input("request", 404, "No such webhook", "`turnkeeper webhook ls` lists them."),
    "trash_not_found": _bad_input(
        "session", 404, "No such entry in the trash", "`turnkeeper trash ls` lists them."
    ),
    "record_incomplete": Entry(
        "session",
        502,
        "The turn's record is cut off",
        "Codex was killed, or is still at work. Check the workspace before you go on.",
    ),
    "thread_lost": Entry("session", 410, "Codex's thread is gone", _NEW_THREAD),
    "thread_stuck": Entry("session", 409, "The thread is full and cannot be compacted", _NEW_THREAD),
    "handoff_invalid": _bad_input(
        "security", 422, "The handoff is damaged or unsafe", "Copy it again, or have it made again."
    ),
    "handoff_too_new": _bad_input(
        "request", 400, "The handoff was written by a newer Turnkeeper", "Upgrade Turnkeeper."
    ),
    "handoff_too_large": _bad_input(
        "request",
        413,
        "The handoff is too large",
        "Leave files out with --exclude, or raise `max_handoff_bytes`.",
    ),
    "handoff_secret": Entry(
        "security",
        409,
        "A file seems to hold a secret",
        "Leave it behind with --exclude PATH, or send it with --include PATH.",
    ),
    "bundle_plain_text": Entry(
        "security",
        409,
        "A bundle would hold a file that git would encrypt",
        "Get the file with `cp`, and have a turn remove it. Or give --allow-plain-text, and do not push it.",
    ),
    "handoff_conflict": Entry(
        "session", 409, "Local work is in the way", "Commit, stash or move it, or use a fresh clone."
    ),
    "handoff_wrong_repository": _bad_input(
        "request",
        409,
        "The folder is not a clone that fits the handoff",
        "Name a clone of the same repository with -C, and run `git fetch` there.",
    ),
    "workspace_changing": _transient(
        "session", 409, "The workspace is being written to", "Try again once it has settled."
    ),
    "codex_not_found": _bad_input(
        "runner",
        424,
        "There is no Codex binary",
        "Correct the `codex` setting, or unset it for the bundled one.",
    ),
    "agent_unknown": _bad_input(
        "runner", 400, "There is no such agent", "Name another, or add it under [agents.NAME] in config.toml."
    ),
    "agent_not_found": _bad_input(
        "runner", 424, "The agent is not installed", "Install it. `turnkeeper doctor` gives the command."
    ),
    "agent_unsupported": _bad_input(
        "runner", 424, "The agent cannot do this, or not safely", "Do as the message says, or use Codex."
    ),
    "codex_config_invalid": _bad_input(
        "runner", 424, "Codex's config is not valid", "Correct the file at the place that `detail` names."
    ),
    "codex_policy_refused": _bad_input(
        "runner",
        424,
        "Your organization's Codex policy forbids this session",
        "Ask your administrator to allow what `detail` names. No change to your own config will help.",
    ),
    "codex_failed": Entry("runner", 502, "Codex refused or failed", "Run `turnkeeper doctor`."),
    "codex_unresponsive": _transient(
        "runner", 504, "Codex did not answer", "The next turn starts a new Codex; see `turnkeeper doctor`."
    ),
    "codex_died": Entry(
        "runner",
        502,
        "Codex died",
        "What the turn did is unknown: check the workspace. The next turn resumes the thread.",
    ),
    "agent_failed": Entry("runner", 502, "The agent refused or failed", "Run `turnkeeper doctor`."),
    "agent_unresponsive": _transient(
        "runner", 504, "The agent did not answer", "The next turn starts it anew; see `turnkeeper doctor`."
    ),
    "agent_died": Entry(
        "runner",
        502,
        "The agent died",
        "What the turn did is unknown: check the workspace. The next turn starts the agent anew.",
    ),
    "too_many_denials": Entry(
        "runner",
        403,
        "Codex gave up after too many of its requests were denied",
        "Give the session what it needs, such as `--network` or `--writable`, or ask for something else.",
    ),
    "sandbox_unavailable": Entry(
        "runner",
        424,
        "The sandbox cannot start, or has ended",
        "Allow unprivileged user namespaces; `turnkeeper doctor` shows the cause.",
    ),
    "runner_unavailable": _bad_input(
        "runner",
        409,
        "No fitting runner can answer",
        "Name another `runner`, or require less; `GET /v1/readiness` lists the runners.",
    ),
    "inspect_failed": _bad_input("runner", 400, "The path cannot be shown", "`/ls` lists the workspace."),
    "not_logged_in": _bad_input(
        "provider",
        424,
        "The agent has no login",
        "Run `codex login`, or export CODEX_API_KEY or the provider's key.",
    ),
    "login_unsupported": _bad_input(
        "provider",
        424,
        "This kind of login cannot be used here",
        "Export an API key, and name its variable with --key-env.",
    ),
    "provider_unauthorized": Entry(
        "provider", 502, "The provider refused the credentials", "Run `codex login`, or renew the key."
    ),
    "provider_rate_limited": _transient("provider", 429, "The provider limits the rate", "Wait, then go on."),
    "provider_quota_exceeded": Entry(
        "provider", 429, "The provider's quota is spent", "Wait for the quota to reset, or raise it."
    ),
    "provider_overloaded": _transient(
        "provider", 503, "The provider is overloaded", "Try again shortly, or pick another model."
    ),
    "provider_error": _transient("provider", 502, "The provider failed", "Try again shortly."),
    "provider_unreachable": _transient(
        "provider", 502, "The provider cannot be reached", "Check its `base_url`, the network and any proxy."
    ),
    "provider_stream_failed": _transient(
        "provider", 502, "The provider's answer broke off", "Try again; check any proxy's timeouts."
    ),
    "provider_rejected": Entry(
        "provider", 502, "The provider rejected the request", "Check the model's name and settings."
    ),
    "provider_policy_refused": Entry(
        "provider",
        403,
        "A policy at the provider refused the request",
        "Read `detail` before you go on: the same request will be refused again.",
    ),
    "context_full": Entry(
        "provider",
        413,
        "The model's context is full",
        "Send another turn, which compacts first, or use `--new-thread`.",
    ),
    "actions_invalid": _bad_input(
        "action", 424, "A declaration is not valid", "Correct the file at the place that `detail` names."
    ),
    "action_not_found": _bad_input(
        "action", 404, "No such action is declared", "`turnkeeper action ls` shows what is declared."
    ),
    "action_parameters_invalid": _bad_input(
        "action", 400, "The action's parameters are not valid", "Nothing was sent. Correct them."
    ),
    "action_unclear": _bad_input(
        "action",
        400,
        "The message names no clear action",
        "Send one exact command, or ask Codex with `--runner codex`.",
    ),
    "action_denied": Entry("action", 403, "The action was not approved", "Nothing was sent."),
    "action_cancelled": Entry("action", 409, "The action was cancelled", "Nothing was sent."),
    "action_not_configured": _bad_input(
        "action", 424, "The action is not configured", "Nothing was sent. Set the variables in `detail`."
    ),
    "action_refused": Entry(
        "action", 422, "The service refused the action", "The service's own code and message say why."
    ),
    "action_unavailable": _transient(
        "action", 503, "The service is unavailable", "Nothing was changed. Check the service and try again."
    ),
    "action_outcome_unknown": Entry(
        "action",
        504,
        "Whether the change was made is unknown",
        "Do not send it again before you have read the service's state, or looked up the call's id there.",
    ),
    "store_full": _transient(
        "store",
        507,
        "The disk is full",
        "Nothing stored was harmed. Free some space; `gc` and `trash empty` can.",
    ),
    "store_unavailable": _transient(
        "store", 503, "The database failed", "Check the database, then try again."
    ),
    "store_corrupt": Entry(
        "store", 500, "The database is damaged", "Restore it from a backup, or use another data folder."
    ),
    "store_refused": Entry(
        "store", 500, "The database refused a statement", "Undo any change to its schema, or report this."
    ),
    "unpublished": _transient(
        "store", 409, "Kafka does not have all of the session yet", "Bring the broker back, then try again."
    ),
    "kafka_unavailable": _transient(
        "store", 503, "Kafka failed", "Check the brokers, and the SASL and TLS settings."
    ),
    "kafka_limit_reached": Entry(
        "store", 504, "A limit ended the reading of the topic", "Raise --limit or --timeout."
    ),
    "topic_not_found": _bad_input(
        "store", 404, "No such Kafka topic", "Check its name; a topic may not exist until it has a message."
    ),
    "live_topic": _bad_input(
        "security", 409, "Rebuilt events never go to a live topic", "Publish them to a debug topic."
    ),
    "store_too_new": _bad_input(
        "store", 500, "The database was written by a newer Turnkeeper", "Upgrade Turnkeeper."
    ),
}
