"""A terminal that shows streaming text, the time and the tokens below the transcript."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from turnkeeper.cli.render.screens import Screen
from turnkeeper.formatting import escape_controls, format_duration, strip_colour

TAIL_CHARACTERS = 4000


class LiveScreen(Screen):
    def __init__(self, file: IO[str]) -> None:
        super().__init__(file)
        self._console = Console(file=file, highlight=False)
        self._tail = ""
        self._tokens = 0
        self._since: float | None = None
        self._spinner = Spinner("dots", style="cyan")
        self._live = Live(
            get_renderable=self._render_footer,
            console=self._console,
            transient=True,
            refresh_per_second=15,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def line(self, text: str, style: str = "") -> None:
        self._console.print(Text(escape_controls(text), style), soft_wrap=True)

    def stream(self, text: str, *, fresh: bool = False) -> None:
        self._tail = (text if fresh else self._tail + text)[-TAIL_CHARACTERS:]
        if fresh and self._live.is_started:
            self._live.refresh()

    def status(self, *, since: float | None, tokens: int = 0) -> None:
        self._since = since
        self._tokens = tokens
        if since is None:
            self._live.stop()
        else:
            self._live.start()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._live.stop()
        try:
            yield
        finally:
            self.status(since=self._since, tokens=self._tokens)

    def close(self) -> None:
        self._live.stop()

    def _render_footer(self) -> Group:
        tail = Text(escape_controls(strip_colour(self._tail)))
        lines = list(tail.wrap(self._console, self._console.width)) if tail else []
        elapsed = format_duration(max(time.time() - (self._since or time.time()), 0))
        self._spinner.update(text=Text(f"{elapsed} · {self._tokens:,} tokens", "dim"))
        return Group(*lines[-max(self._console.height - 4, 1) :], self._spinner)
