// Says the API's problems in the console's terms. The catalogue's own words are for a terminal or
// a program, and name flags, fields and commands that a page does not have.

const NEW_THREAD = "To go on from a digest, run `turnkeeper run -s SESSION --new-thread` in a terminal.";
export const ASK_AN_ADMIN = "Ask an admin.";

// What takes the place of a hint that names a flag or a field. With no entry, there is no hint.
const HINTS = {
  action_unclear: "Send one exact command.",
  context_full: "Send another message, which compacts the thread first.",
  forbidden: ASK_AN_ADMIN,
  handoff_secret: "Choose whether to leave these files out.",
  hard_timeout: "Check what the turn did, then go on.",
  idle_timeout: "Check what the turn did, then go on.",
  invalid_request: "Correct it and try again.",
  output_invalid: "Ask again.",
  provider_policy_refused: "Read the reason before you go on: the same request will be refused again.",
  provider_unreachable: "Check the provider's address, the network and any proxy.",
  repository_required: "Name a repository.",
  resource_limit: "Ask for a way that uses less.",
  thread_lost: NEW_THREAD,
  thread_stuck: NEW_THREAD,
  token_budget_exceeded: "Start a new session, or raise this one's budget from a terminal.",
  too_many_denials: "Ask for something else, or start a session with wider permissions.",
  workspace_invalid: "Name a folder that can be written to, or choose Read only.",
};

// What takes the place of a terminal's command, where a page does the same.
const PAGES = {
  approval_not_found: "It has been answered, or its turn has ended.",
  push_held: "Read the change. An admin can then choose Allow and push.",
  session_not_found: "Check the address, or look in the list of sessions.",
  task_not_found: "Check the address, or look in the list of tasks.",
  trash_not_found: "Check the address, or look in the trash.",
  trigger_not_found: "Check the address, or look in the list of triggers.",
  turn_not_found: "Check the address, or open the turn from its session.",
};

const WHOLE_COMMAND = /`(turnkeeper|codex|git) [^`]*`/g;
const FLAG_OR_FIELD = /(^|[ `])--?[a-zA-Z]|`[a-z_]+`/;
const ADMINS_WORK = /`(turnkeeper (apply|doctor|restart|serve|token)|codex login)|config\.toml|data folder|server's log/;

export const isForAdmins = (hint) => ADMINS_WORK.test(hint);

export function rewordHint(code, hint) {
  if (FLAG_OR_FIELD.test(hint.replace(WHOLE_COMMAND, ""))) return HINTS[code] ?? "";
  return PAGES[code] ?? hint;
}

/** Names a field as its label does, and not by its JSON path. */
export function rewordDetail(detail) {
  return detail
    .replace(/^The body: (.*) - at `\$\.(.*)`$/s, "$2: $1")
    .replace(/^`answers` (does not fit what was asked for:) \$(\.|: )?/, "The answer $1 ");
}
