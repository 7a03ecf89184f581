"""Where a transcript is written: plain lines, or a terminal with a live part at its foot."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from turnkeeper.formatting import escape_controls


class Screen:
    """Plain lines. What is still streaming is not shown, since it could not be taken back."""

    def __init__(self, file: IO[str]) -> None:
        self.file = file

    def line(self, text: str, style: str = "") -> None:
        print(escape_controls(text), file=self.file, flush=True)

    def stream(self, text: str, *, fresh: bool = False) -> None:
        """Add to the passing text at the foot, or replace it."""

    def status(self, *, since: float | None, tokens: int = 0) -> None:
        """Show when the running turn began; `since` is None if there is none."""

    @contextmanager
    def paused(self) -> Iterator[None]:
        yield

    def close(self) -> None:
        pass


@contextmanager
def open_screen(file: IO[str]) -> Iterator[Screen]:
    if file.isatty():
        from turnkeeper.cli.render.live import LiveScreen

        screen: Screen = LiveScreen(file)
    else:
        screen = Screen(file)
    try:
        yield screen
    finally:
        screen.close()
