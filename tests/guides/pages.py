"""Follows a page as a reader would: saves its files, and runs its commands in order."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from support import ROOT

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
OTHER_HOST = re.compile(r"https?://(?!127\.0\.0\.1\b)\S+")
COMMIT = re.compile(r"\b[0-9a-f]{12}\b")


@dataclass
class Terminal:
    """A shell whose exported variables last from one command to the next."""

    folder: Path
    env: dict

    def run(self, script, status=0):
        """Return what the commands printed. The first that fails ends them."""
        saved = Path(self.env["HOME"]) / "variables"
        done = subprocess.run(
            ["bash", "-e", "-c", f"trap 'env -0 >{saved}' EXIT\n{script}"],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(f"$ {script.strip()}\n{done.stdout}")
        assert done.returncode == status, done.stdout
        self.env = dict(entry.split("=", 1) for entry in saved.read_text().split("\0") if entry)
        return done.stdout


class Page:
    """`replacements` maps the page's made-up addresses to the test's own."""

    def __init__(self, path, terminal, replacements=None):
        text = (ROOT / path).read_text()
        for old, new in (replacements or {}).items():
            assert old in text
            text = text.replace(old, new)
        self.blocks = BLOCK.findall(text)
        self.terminal = terminal
        for _, block in self.blocks:
            assert not OTHER_HOST.search(block)

    def follow(self, through=None):
        """Go on through the next block that has this text, or to the end. Returns that block's output."""
        while True:
            language, block = self.blocks.pop(0)
            output = self._carry_out(language, block)
            if through in block if through else not self.blocks:
                return output

    def _carry_out(self, language, block):
        if language == "sh":
            return self.terminal.run(block)
        if language == "console":
            return self._compare_transcript(block)
        # Any other block is a file, which its first line names.
        name = re.match(r"# (\S+)\n", block)[1].replace("~", self.terminal.env["HOME"])
        (file := self.terminal.folder / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.write_text(block)
        return ""

    def _compare_transcript(self, block):
        """A page may leave lines out, but each that it shows must be printed, in that order."""
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            output = self.terminal.run(command)
            printed = iter(COMMIT.sub("COMMIT", output).splitlines())
            for line in COMMIT.sub("COMMIT", shown).splitlines():
                assert line in printed, output
        return output
