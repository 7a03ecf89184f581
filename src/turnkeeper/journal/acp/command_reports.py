"""Reads how a command ended from Gemini CLI's text, since its status is `completed` whatever happened."""

import re

from turnkeeper.journal.acp.state import OpenTool

# The output is not quoted. So one that ends like this makes a success look failed, but never the reverse.
_ENDING = re.compile(
    r"(?:\nExit Code: (?P<code>\d{1,3}))?(?P<signal>\nSignal: \w+)?(?:\nBackground PIDs: [\d, ]+)?"
    r"\nProcess Group PGID: \d+\Z"
)
_ENDING_CHARACTERS = 2000
_OUTPUT = "Output: "
_TIMED_OUT = "Command was automatically cancelled"


def read_gemini_report(tool: OpenTool, text: str) -> bool:
    """Give a command the output and the exit code that this text has. Return whether it failed."""
    ending = _ENDING.search(text, max(0, len(text) - _ENDING_CHARACTERS))
    if not (ending and text.startswith(_OUTPUT)):
        return text.startswith(_TIMED_OUT)
    output = text[len(_OUTPUT) : ending.start()]
    tool.output = "" if output == "(empty)" else output
    if ending["code"] or not ending["signal"]:
        tool.exit_code = int(ending["code"] or 0)
    return tool.exit_code != 0
