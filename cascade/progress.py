"""Progress bars for slow first-time work. They are off unless the caller asks for them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

Advance = Callable[[int], None]


@contextmanager
def progress_bar(description: str, total: int | None, shown: bool) -> Iterator[Advance]:
    """Yield a function that reports work done. A terminal gets a bar on stderr, and a log gets one line."""
    console = Console(stderr=True)
    if not (shown and console.is_terminal):
        if shown:
            console.print(f"{description}...", markup=False, highlight=False, soft_wrap=True)
        yield lambda done: None
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done: bar.advance(task, done)
