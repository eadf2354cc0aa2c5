"""Progress bars for slow first-time work. They are off unless the caller asks for them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from cascade.safety import printable

LOG_SECONDS = 15
Advance = Callable[[float], None]


@contextmanager
def progress_bar(description: str, total: int | None, shown: bool) -> Iterator[Advance]:
    """Yield a function that reports work done. A terminal gets a bar on stderr, and a log gets a line now and then."""
    console, description = Console(stderr=True), printable(description)
    if not (shown and console.is_terminal):
        yield _logger(console, description, total) if shown else lambda done: None
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done: bar.advance(task, done)


def _logger(console: Console, description: str, total: int | None) -> Advance:
    done, logged = 0.0, time.monotonic()
    say = partial(console.print, markup=False, highlight=False, soft_wrap=True)
    say(f"{description}...")

    def advance(more: float) -> None:
        nonlocal done, logged
        done += more
        if total and time.monotonic() - logged > LOG_SECONDS:
            logged = time.monotonic()
            say(f"{description}: {min(done / total, 1):.0%}")

    return advance
